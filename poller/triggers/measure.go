package triggers

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	sampleRows = 2000
	// entryBytes is about what a change takes besides its text, with its index entry.
	entryBytes = 90
)

// Measure implements poller.Inspector. It counts the changes that the log holds, and not its
// file, which stays large after a backlog while its space is used again. Beyond a sample, it
// goes by their ids.
func (s *Source) Measure(ctx context.Context, saved state.Checkpoint) (poller.Backlog, error) {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return poller.Backlog{}, err
	}
	log, err := s.db.state(ctx)
	if err != nil || !log.Exists {
		return poller.Backlog{}, err
	}
	var rows, bytes, last uint64
	err = s.db.scan(ctx, sampleRows, func(row [][]byte) error {
		rows, bytes, last = rows+1, bytes+number(row[1])+entryBytes, number(row[0])
		return nil
	})
	if err != nil || rows == 0 {
		return poller.Backlog{}, err
	}
	each := float64(bytes) / float64(rows)
	retained := float64(bytes)
	if rows == sampleRows && log.Newest > last {
		// The ids of transactions that rolled back must not trip the guard.
		most, err := s.db.ceiling(ctx, each)
		if err != nil {
			return poller.Backlog{}, err
		}
		retained = max(retained, min(most, retained+each*float64(log.Newest-last)))
	}
	published := slices.DeleteFunc(log.Batches, func(b batch) bool { return b.Number >= c.position.batch })
	return poller.Backlog{Retained: int64(retained), Unread: int64(max(0, retained-each*float64(rowsIn(published))))}, nil
}
