// Package capture holds the algorithms that every source shares: reading a checkpoint, choosing
// tables and matching them with the saved ones, and paging through a snapshot's key range.
// It has no SQL and no connection.
package capture

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// Identity names the server and database that a position is meaningful in. Its JSON is a stored format.
type Identity struct {
	System     string `json:"system"`
	Timeline   string `json:"timeline"`
	DatabaseID string `json:"database_id"`
}

// ShortHash is eight hexadecimal digits for a text. Stored names hold it, so it cannot change.
func ShortHash(text string) string { return fmt.Sprintf("%08x", uint32(xxhash.Sum64String(text))) }

// ParseCheckpoint reads the position, and the source's details of a log. Before setup, and after a log
// was given up, there is neither: it sets only hidden, which is the field of details that outlives a log.
func ParseCheckpoint(saved state.Checkpoint, log string, parsePosition func(string) error, details any, hidden *envelope.Hidden) error {
	if saved.Position == "" {
		*hidden = saved.Hidden()
		return nil
	}
	if err := parsePosition(saved.Position); err != nil {
		return err
	}
	if err := json.Unmarshal(saved.Source, details); err != nil {
		return fmt.Errorf("the checkpoint does not describe %s: %w", log, err)
	}
	return nil
}

// MarshalDetails gives the Source of a checkpoint.
func MarshalDetails(details any) json.RawMessage {
	source, _ := json.Marshal(details) // They hold only text and numbers.
	return source
}

// IndexOf returns -1 if no table has the ID.
func IndexOf(tables []state.Table, id string) int {
	return slices.IndexFunc(tables, func(table state.Table) bool { return table.ID == id })
}

// TableIDs lists the IDs of saved tables.
func TableIDs(tables []state.Table) (ids []string) {
	for _, table := range tables {
		ids = append(ids, table.ID)
	}
	return ids
}

// Hide notes the name under which a rule hides a column.
func Hide(hidden envelope.Hidden, table string, column int, name string) {
	if hidden[table] == nil {
		hidden[table] = map[int]string{}
	}
	hidden[table][column] = name
}

// Comment starts the comment on what Setup makes in a database, by which Teardown knows it. It is a stored format.
const Comment = "Made by rowferry, whose teardown command drops it."
