package snapshot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

const keptRecords = 20

// record tells consumers of a finished snapshot. It comes before the state forgets the
// snapshot, so a kill between the two repeats the last window and then replaces the record.
func record(ctx context.Context, store poller.Store, pipeline string, table state.Table, s *state.Snapshot, lastPosition string) error {
	finished := events.Snapshot{
		ID: s.Request, Schema: table.Schema, Table: table.Name, Where: s.Where, Rows: s.Rows,
		FirstPosition: events.Position(s.FirstPosition), LastPosition: events.Position(lastPosition), FinishedAt: time.Now().UTC(),
	}
	err := poller.Swap(ctx, store, events.SnapshotsKey(pipeline, table.Schema, table.Name), func(stored *[]events.Snapshot) error {
		records := append(slices.DeleteFunc(*stored, func(r events.Snapshot) bool { return r.ID == finished.ID }), finished)
		if len(records) > keptRecords {
			// The oldest goes, unless it is the only whole one.
			oldest := 0
			if records[0].Where == "" && !slices.ContainsFunc(records[1:], func(r events.Snapshot) bool { return r.Where == "" }) {
				oldest = 1
			}
			records = slices.Delete(records, oldest, oldest+1)
		}
		*stored = records
		return nil
	})
	if err != nil {
		return fmt.Errorf("recording the finished snapshot of %s: %w", table, err)
	}
	return nil
}
