package triggers

import (
	"context"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// Watch implements poller.Watcher.
func (s *Source) Watch(ctx context.Context, known poller.Watched) (poller.Watched, error) {
	r := s.reader
	now, err := s.db.watch(ctx, r.checkpoint, known)
	if err != nil {
		return now, err
	}
	waiting := capture.NeedBarriers(known, now)
	if len(waiting) == 0 {
		return now, nil
	}
	log, err := s.db.state(ctx)
	if err != nil {
		return now, err
	}
	for i, table := range r.tables {
		if waiting[table.ID] {
			r.tables[i].Barrier = log.barrier()
		}
	}
	r.describe()
	return now, nil
}

func (p *postgresEngine) watch(ctx context.Context, c *checkpoint, known poller.Watched) (poller.Watched, error) {
	w := pg.Watcher{Captured: c.onPostgres(), Settings: p.settings, Main: &p.main, Side: &p.side, Truncated: p.truncated}
	return w.Watch(ctx, known)
}
