package apply

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
	"github.com/rowferry/rowferry/shared/settings"
)

// recordReaders is how many tables' records are read from the store at once.
const recordReaders = 8

// stageOf changes whenever a snapshot may have finished, or a table has another place. A record is written
// after its window is counted, and before the state forgets the snapshot.
func (w *writer) stageOf(s *state.State) string {
	sum := sha256.New()
	fmt.Fprintln(sum, s.Epoch, s.Windows, w.Settings.WarehouseSchema, w.saved[merge.ArchiveCursor])
	for _, table := range s.Present() {
		fmt.Fprintln(sum, table.ID, table.Schema, table.Name)
	}
	for _, pending := range s.Snapshots {
		fmt.Fprintln(sum, pending.Request)
	}
	return fmt.Sprintf("sha256:%.16x", sum.Sum(nil))
}

func tableNames(s *state.State) []settings.TableName {
	names := make([]settings.TableName, len(s.Tables))
	for i, table := range s.Present() {
		names[i] = table.TableName
	}
	return names
}

// records returns those of the finished snapshots of these tables.
func (a *Applier) records(ctx context.Context, tables []settings.TableName) (map[settings.TableName][]events.Snapshot, error) {
	var mu sync.Mutex
	finished := map[settings.TableName][]events.Snapshot{}
	readers, ctx := errgroup.WithContext(ctx)
	readers.SetLimit(recordReaders)
	for _, table := range tables {
		readers.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			records, err := merge.LoadSnapshots(ctx, a.Store, a.Settings.Name, table)
			mu.Lock()
			defer mu.Unlock()
			finished[table] = records
			return err
		})
	}
	return finished, readers.Wait()
}

// lastBegun returns the first position of the latest snapshot that has begun.
func (w *writer) lastBegun(ctx context.Context) (position string, _ error) {
	current, err := w.State.Load(ctx)
	if err != nil {
		return "", err
	}
	finished, err := w.records(ctx, tableNames(&current))
	for _, records := range finished {
		for _, record := range records {
			position = max(position, string(record.FirstPosition))
		}
	}
	for _, pending := range current.Snapshots {
		position = max(position, pending.FirstPosition)
	}
	return position, err
}
