package postgres

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
)

// Pause implements snapshot.Source.
func (s *Source) Pause(ctx context.Context, window uint64, first bool) (snapshot.Opening, error) {
	r := s.reader
	if r.position.step != 0 || r.stream != nil {
		return snapshot.Opening{}, &snapshot.NotYetError{}
	}
	var now struct {
		Running  []uint32
		Inserted pg.LSN
	}
	place := pg.InsertedSQL
	if r.status.Standby {
		place = `SELECT json_build_object('inserted', pg_last_wal_replay_lsn())`
	}
	err := pg.AwaitCondition(ctx, pg.PauseTimeout, "a published transaction is not visible to queries yet: is a synchronous standby away?", func() (bool, error) {
		err := s.main.Read(ctx, &now, pg.Query(pg.RunningSQL), pg.Query(place))
		return !slices.ContainsFunc(r.Unseen, func(xid uint32) bool { return slices.Contains(now.Running, xid) }), err
	})
	if err != nil {
		return snapshot.Opening{}, err
	}
	floor := r.position.lsn
	if first {
		// What the transactions behind a table's barrier wrote may be in no event, and they may have ended after the position.
		floor = now.Inserted
	}
	if err := pg.AwaitReplica(ctx, r.Server, s.settings, s.connectors.Snapshot, floor); err != nil {
		return snapshot.Opening{}, err
	}
	r.expose()
	return snapshot.Opening{Position: logPosition{r.position.epoch, r.position.lsn, window}.String(), Floor: floor.String()}, nil
}

// CheckSnapshot implements snapshot.Source.
func (s *Source) CheckSnapshot(ctx context.Context, saved state.Checkpoint, tables []state.Table, where string) error {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return err
	}
	return s.snapshots(c).Check(ctx, tables, where)
}

// NewReader implements snapshot.Source.
func (s *Source) NewReader(job snapshot.Job) (snapshot.Reader, error) {
	c, err := parseCheckpoint(job.Checkpoint)
	if err != nil {
		return nil, err
	}
	return s.snapshots(c).NewReader(job)
}

func (s *Source) snapshots(c *checkpoint) pg.Snapshots {
	return pg.Snapshots{Captured: c.captured(), Settings: s.settings, Connect: s.connectors.Snapshot, Server: c.Server, Publication: c.Publication}
}
