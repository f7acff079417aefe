package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
	"github.com/rowferry/rowferry/shared/settings"
)

// gapCursor names no shard. It holds a position up to which messages may have expired unread, or been parked.
const gapCursor = "rowferry:gap"

// sweeper removes the rows that a finished snapshot did not find.
type sweeper struct {
	*Applier
	*merge.Catalog

	state state.State
	// stage changes whenever a snapshot may have finished.
	stage    string
	finished map[settings.TableName]events.Snapshot
	swept    map[settings.TableName]events.Position
}

// refresh learns which snapshots have finished.
func (s *sweeper) refresh(ctx context.Context) (err error) {
	if s.state, err = statestore.New(s.Store, s.Settings.Name).Load(ctx); err != nil {
		return err
	}
	stage := fmt.Sprint(s.state.Windows, len(s.state.Tables))
	for _, pending := range s.state.Snapshots {
		stage += pending.Request
	}
	if stage == s.stage {
		return nil
	}
	s.finished = map[settings.TableName]events.Snapshot{}
	for _, table := range s.state.Tables {
		records, err := merge.LoadSnapshots(ctx, s.Store, s.Settings.Name, table.TableName)
		if err != nil {
			return err
		}
		for _, record := range records {
			if record.Where == "" && record.FirstPosition != "" {
				s.finished[table.TableName] = record
			}
		}
	}
	s.stage = stage
	return nil
}

// lastBegun returns the first position of the latest snapshot that has begun.
func (a *Applier) lastBegun(ctx context.Context) (position string, _ error) {
	fresh := sweeper{Applier: a}
	if err := fresh.refresh(ctx); err != nil {
		return "", err
	}
	for _, record := range fresh.finished {
		position = max(position, string(record.FirstPosition))
	}
	for _, pending := range fresh.state.Snapshots {
		position = max(position, pending.FirstPosition)
	}
	return position, nil
}

// sweep is for after a reading that began after the last refresh, and is written. It passes over the snapshots up to gap.
func (s *sweeper) sweep(ctx context.Context, reach feed.Reach, gap string, last bool) error {
	for source, record := range s.finished {
		if record.FirstPosition <= s.swept[source] || string(record.FirstPosition) <= gap {
			continue
		}
		arrived := !reach.Partial || reach.Until.After(record.FinishedAt.Add(merge.ClockMargin))
		if !arrived && !last {
			continue
		}
		if err := s.Atomically(ctx, func() error { return s.sweepTable(ctx, source, record, arrived) }); err != nil {
			return err
		}
		s.swept[source] = record.FirstPosition
	}
	return s.checkCreated(ctx)
}

func (s *sweeper) sweepTable(ctx context.Context, source settings.TableName, record events.Snapshot, arrived bool) error {
	t, err := s.Read(ctx, source)
	switch first := string(record.FirstPosition); {
	case err != nil || first <= max(t.Notes[merge.SweptNote], t.Notes[merge.StartNote]):
		return err
	case !arrived:
		s.Warn(fmt.Sprintf("some shards may not have delivered the last snapshot of %s yet, so a later run removes the rows that it did not find", source))
		return nil
	case record.Rows > 0 && t.Notes[merge.ReadNote] < first:
		return s.missed(ctx, t, record)
	case !t.Exists:
		return nil
	default:
		if err := s.Purge(ctx, t, first); err != nil {
			return err
		}
		return s.Note(ctx, t, merge.SweptNote, first)
	}
}

// missed is for a snapshot of which no row came, as when apply starts late. It requests
// another just once, so that a lasting cause does not keep the source busy.
func (s *sweeper) missed(ctx context.Context, t *merge.Target, record events.Snapshot) error {
	if t.Notes[merge.MissedNote] != "" || s.Settings.OutboxTables.Match(t.Source) {
		s.Warn(fmt.Sprintf("the stream no longer held the last snapshot of %s, so the warehouse may lack rows: run `rowferry snapshot %[1]s`", t.Source))
		return nil
	}
	s.EnsureSnapshot(ctx, t, string(record.LastPosition)+merge.RepairMark, fmt.Sprintf("the stream no longer held the last snapshot of %s", t.Source))
	return s.Note(ctx, t, merge.MissedNote, "yes")
}

// checkCreated warns of a new table that no snapshot fills, as after a rename at the source.
func (s *sweeper) checkCreated(ctx context.Context) error {
	if len(s.Created) == 0 {
		return nil
	}
	fresh := sweeper{Applier: s.Applier}
	if err := fresh.refresh(ctx); err != nil {
		return err
	}
	for _, source := range s.Created {
		if _, filled := fresh.finished[source]; !filled && !slices.ContainsFunc(fresh.state.Snapshots, func(pending state.Snapshot) bool {
			table, _ := fresh.state.Table(pending.Table)
			return table.TableName == source && pending.Where == ""
		}) {
			s.Warn(fmt.Sprintf("%s has had no snapshot under that name, so the warehouse has only the rows that have changed: run `rowferry snapshot %[1]s`", source))
		}
	}
	s.Created = nil
	return nil
}
