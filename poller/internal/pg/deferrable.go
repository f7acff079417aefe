package pg

import (
	"bytes"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// Deferrable reports whether two rows may share the key within a transaction. If one then gives it up,
// its event removes the other for consumers, which only a snapshot can mend.
func (t *Table) Deferrable() bool { return t != nil && len(t.Keys) > 0 && t.Keys[0].Deferrable }

// KeyUse says whether a change gives a row a key, and whether it takes one away.
func KeyUse(key []int, c *envelope.Change) (gives, takes bool) {
	moved := c.Op == envelope.Update && c.Before != nil && slices.ContainsFunc(key, func(i int) bool { return !bytes.Equal(c.Before[i].Text, c.After[i].Text) })
	return moved || c.Op == envelope.Create, moved || c.Op == envelope.Delete
}

// SharedKey is for a table in which a transaction has given a row a key, and then taken one away.
func SharedKey(table string) state.Stale {
	return state.Stale{Table: table, Reason: "a transaction may have passed its deferrable key from one row to another"}
}
