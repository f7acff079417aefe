package postgres

import (
	"context"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// Watch implements poller.Watcher.
func (s *Source) Watch(ctx context.Context, known poller.Watched) (poller.Watched, error) {
	r := s.reader
	w := pg.Watcher{Captured: r.captured(), Settings: s.settings, Publication: r.Publication, Main: &s.main, Side: &s.side, Truncated: r.truncated, Written: r.Written}
	now, err := w.Watch(ctx, known)
	if err != nil {
		return now, err
	}
	waiting := capture.NeedBarriers(known, now)
	if len(waiting) == 0 {
		r.describe()
		return now, nil
	}
	var present struct {
		status
		Inserted pg.LSN
	}
	queries := []pg.Statement{pg.Query(serverSQL), pg.Query(pg.RunningSQL)}
	if !r.status.Standby {
		queries = append(queries, pg.Query(pg.InsertedSQL)) // A commit may be visible before it is flushed.
	}
	if err := s.main.Read(ctx, &present, queries...); err != nil {
		return now, err
	}
	present.Flushed = max(present.Flushed, present.Inserted)
	for i, table := range r.tables {
		if waiting[table.ID] {
			r.tables[i].Barrier = present.barrier()
		}
	}
	r.describe()
	return now, nil
}

// notePartitionWritten is for a change that follows two Relation messages. Those of a table and of its
// partition are all that shows where a change was made, if the partition is gone before any run sees it.
func (d *decoder) notePartitionWritten() {
	table, partition := d.status.ByID[d.described[0]], d.described[1]
	if table == nil || !table.Partitioned || partition == table.ID || d.Written[partition] == table.ID {
		return
	}
	if d.Written == nil {
		d.Written = map[string]string{}
	}
	d.Written[partition] = table.ID
	d.describe()
}

// followKeys is for each change of a table with a deferrable key. What an earlier run published of the transaction is not known.
func (d *decoder) followKeys(ctx context.Context, r *relation) error {
	gives, takes := pg.KeyUse(r.RowKey, &d.change)
	shared := takes && (d.gaveKey[r.id] == d.applied.commit || d.start.step != 0 && d.start.lsn == d.applied.commit)
	if gives {
		d.gaveKey[r.id] = d.applied.commit
	}
	if !shared {
		return nil
	}
	return d.checkpoints.MarkStale(ctx, pg.SharedKey(r.id))
}
