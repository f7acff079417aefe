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
	c, log, err := s.load(ctx, saved)
	if err != nil {
		return poller.Backlog{}, err
	}
	backlog := poller.Backlog{Owner: c.owner(log)}
	// What the guard's earlier attempt left has no generation. Any other is not this checkpoint's to give up.
	if !log.Exists || !backlog.Owner.Described || c.Log != logName(s.settings) || log.Generation != c.Generation && log.Generation != "" {
		return backlog, nil
	}
	var rows, bytes, last uint64
	err = s.db.scan(ctx, sampleRows, func(row [][]byte) error {
		rows, bytes, last = rows+1, bytes+number(row[1])+entryBytes, number(row[0])
		return nil
	})
	if err != nil || rows == 0 {
		return backlog, err
	}
	each := float64(bytes) / float64(rows)
	retained := float64(bytes)
	if rows == sampleRows && log.Newest > last {
		// The ids of transactions that rolled back must not trip the guard.
		most, err := s.db.maxBytes(ctx, each)
		if err != nil {
			return poller.Backlog{}, err
		}
		retained = max(retained, min(most, retained+each*float64(log.Newest-last)))
	}
	published := slices.DeleteFunc(log.Batches, func(b batch) bool { return b.Number >= c.position.batch })
	backlog.Retained, backlog.Unread = int64(retained), int64(max(0, retained-each*float64(rowsIn(published))))
	return backlog, nil
}
