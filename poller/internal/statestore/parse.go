package statestore

import (
	"bytes"
	"encoding/json"
	"slices"
	"sync"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// A run reads the state each second, and a worker for each task. Its long lists are decoded only when they change.
var (
	lastTables     memo[state.Table]
	lastSignatures memo[state.Signature]
	lastSnapshots  memo[state.Snapshot]
)

// memo is the list that was decoded last.
type memo[T any] struct {
	mu   sync.Mutex
	text []byte
	list []T
}

// decode returns a copy, and whether the text is such a list.
func (m *memo[T]) decode(text []byte) ([]T, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !bytes.Equal(text, m.text) {
		var list []T
		if json.Unmarshal(text, &list) != nil {
			return nil, false
		}
		m.text, m.list = bytes.Clone(text), list
	}
	return slices.Clone(m.list), true
}

// parse is state.Parse. The caller may change the result.
func parse(value []byte) (state.State, error) {
	var tables []state.Table
	var signatures []state.Signature
	var snapshots []state.Snapshot
	s, err := state.Parse(replaceLarge(value, func(name string, member []byte) []byte {
		decoded := false
		switch name {
		case `"tables"`:
			tables, decoded = lastTables.decode(member)
		case `"signatures"`:
			signatures, decoded = lastSignatures.decode(member)
		case `"snapshots"`:
			snapshots, decoded = lastSnapshots.decode(member)
		}
		if decoded {
			return []byte("null")
		}
		return member
	}))
	if err != nil {
		return s, err
	}
	s.Tables, s.Signatures = append(tables, s.Tables...), append(signatures, s.Signatures...)
	for i := range snapshots {
		snapshots[i].Ranges = slices.Clone(snapshots[i].Ranges)
	}
	s.Snapshots = append(snapshots, s.Snapshots...)
	return s, nil
}
