package capture

import (
	"context"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	lookaheadTables = 250
	// lookaheadAge keeps a definition from growing old behind a large table.
	lookaheadAge = 5 * time.Second
)

// Lookahead reads the definitions of tables many at a time, for a snapshot.Reader.
type Lookahead struct {
	// Tables are in the order in which they will be needed.
	Tables []state.Table
	// Load connects if need be, and replaces the definitions that the caller keeps.
	Load func(ctx context.Context, tables []state.Table) error

	loaded   []state.Table
	loadedAt time.Time
}

// Need calls Load for a table and those that follow it, unless a recent call had the table.
func (l *Lookahead) Need(ctx context.Context, table state.Table) error {
	if time.Since(l.loadedAt) < lookaheadAge && IndexOf(l.loaded, table.ID) >= 0 {
		return nil
	}
	next := []state.Table{table}
	if i := IndexOf(l.Tables, table.ID); i >= 0 {
		next = l.Tables[i:min(i+lookaheadTables, len(l.Tables))]
	}
	l.Forget()
	if err := l.Load(ctx, next); err != nil {
		return err
	}
	l.loaded, l.loadedAt = next, time.Now()
	return nil
}

// Forget is for a lost connection, since the next may reach another server.
func (l *Lookahead) Forget() { l.loaded = nil }
