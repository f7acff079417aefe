package snapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
)

const (
	keptRecords = 20
	// recordBytes keeps long conditions from overflowing the item.
	recordBytes     = poller.MaxItemBytes / 2
	parallelRecords = 32
)

// record tells consumers of the snapshots that have finished. It comes before the state forgets
// them, so a kill between the two repeats the last window and then replaces the records.
func (w *window) record(ctx context.Context, tables []*tableProgress) error {
	var group errgroup.Group
	group.SetLimit(parallelRecords)
	for _, e := range tables {
		if e.finished() && !e.recorded {
			group.Go(func() error {
				err := addRecord(ctx, w.Store, w.Settings.Name, e, w.opening.Position)
				e.recorded = err == nil
				return err
			})
		}
	}
	return group.Wait()
}

func tooMany(records []events.Snapshot) bool {
	text, _ := json.Marshal(records) // They hold only text, numbers and recent times.
	return len(records) > keptRecords || len(text) > recordBytes && len(records) > 2
}

func addRecord(ctx context.Context, store poller.Store, pipeline string, s *tableProgress, lastPosition string) error {
	table := s.captured
	finished := events.Snapshot{
		ID: s.Request, Schema: table.Schema, Table: table.Name, Where: s.Where, Rows: s.Rows, SchemaVersion: s.SchemaVersion,
		FirstPosition: events.Position(cmp.Or(s.FirstPosition, lastPosition)), LastPosition: events.Position(lastPosition), FinishedAt: time.Now().UTC(),
	}
	for _, entry := range s.stale {
		if entry.Retired || s.Where != "" && entry.Bounds != nil {
			finished.Scope = append(finished.Scope, entry.Part)
		}
	}
	err := poller.Swap(ctx, store, events.SnapshotsKey(pipeline, table.Schema, table.Name), func(stored *[]events.Snapshot) error {
		records := slices.DeleteFunc(*stored, func(r events.Snapshot) bool { return r.ID == finished.ID })
		if finished.Number = 1; len(records) > 0 {
			finished.Number += records[len(records)-1].Number
		}
		records = append(records, finished)
		for tooMany(records) {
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
