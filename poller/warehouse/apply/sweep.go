package apply

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
	"github.com/rowferry/rowferry/shared/settings"
)

// These cursors name no shard.
const (
	// gapCursor holds a position up to which messages may have expired unread, or been parked.
	gapCursor = "rowferry:gap"
	// sweptCursor holds the last stage at which nothing was left to sweep, so that an idle start reads no table's records.
	sweptCursor = "rowferry:swept"
)

// restFactor keeps the reading of records to a small part of the time, while each window of a snapshot brings a new stage.
const restFactor = 20

// sweeper removes the rows that a finished snapshot did not find.
type sweeper struct {
	*writer

	state state.State
	// stage is the one at which due was read, and restUntil is when it may be read again.
	stage     string
	restUntil time.Time
	due       map[settings.TableName]events.Snapshot
	swept     map[settings.TableName]events.Position
	// unsettled holds the tables that the next start must look at again.
	unsettled map[settings.TableName]bool
}

func newSweeper(w *writer) *sweeper {
	return &sweeper{writer: w, swept: map[settings.TableName]events.Position{}, unsettled: map[settings.TableName]bool{}}
}

// learn finds the snapshots that had finished when the state was read.
func (s *sweeper) learn(ctx context.Context) (err error) {
	stage, began := s.stageOf(&s.state), time.Now()
	busy := !s.Once && slices.ContainsFunc(s.state.Snapshots, state.Snapshot.Active)
	if stage == cmp.Or(s.stage, s.saved[sweptCursor]) || busy && began.Before(s.restUntil) {
		return nil
	}
	if s.due, err = s.lastFinished(ctx, tableNames(&s.state)); err != nil {
		return err
	}
	s.stage, s.restUntil = stage, time.Now().Add(restFactor*time.Since(began))
	return nil
}

// sweep is for after a reading that began after learn, and is written. It passes over the snapshots up to the gap.
func (s *sweeper) sweep(ctx context.Context, reach feed.Reach, last bool) error {
	maps.DeleteFunc(s.due, func(source settings.TableName, record events.Snapshot) bool {
		return record.FirstPosition <= s.swept[source] || string(record.FirstPosition) <= s.saved[gapCursor]
	})
	arrived := func(source settings.TableName) bool {
		return !reach.Partial || reach.Until.After(s.due[source].FinishedAt.Add(merge.ClockMargin))
	}
	ready := slices.DeleteFunc(slices.Collect(maps.Keys(s.due)), func(source settings.TableName) bool { return !last && !arrived(source) })
	for group := range slices.Chunk(ready, merge.GroupTables) {
		if err := s.Together(ctx, group, func() (err error) {
			for i := 0; i < len(group) && err == nil; i++ {
				err = s.sweepTable(ctx, group[i], arrived(group[i]))
			}
			return err
		}); err != nil {
			return err
		}
		for _, source := range group {
			s.swept[source] = s.due[source].FirstPosition
			delete(s.due, source)
		}
	}
	if err := s.checkCreated(ctx); err != nil || s.stage == "" || len(s.due)+len(s.unsettled) > 0 {
		return err
	}
	return s.saveCursor(ctx, sweptCursor, s.stage)
}

func (s *sweeper) sweepTable(ctx context.Context, source settings.TableName, arrived bool) error {
	record := s.due[source]
	delete(s.unsettled, source)
	t, err := s.Read(ctx, source)
	switch first := string(record.FirstPosition); {
	case err != nil || first <= max(t.Notes[merge.SweptNote], t.Notes[merge.StartNote]):
		return err
	case !arrived:
		s.unsettled[source] = true
		s.Warn(fmt.Sprintf("some shards may not have delivered the last snapshot of %s yet, so a later run removes the rows that it did not find", source))
		return nil
	case record.Rows > 0 && t.Notes[merge.ReadNote] < first:
		s.unsettled[source] = true
		return s.missed(ctx, t, record)
	case t.IsPutAside():
		s.unsettled[source] = true
		return nil
	case !t.Exists:
		return s.Note(ctx, t, warehouse.FloorNote, first)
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
	current, err := s.State.Load(ctx)
	if err != nil {
		return err
	}
	whole, filling := map[string]bool{}, map[settings.TableName]bool{}
	for _, pending := range current.Snapshots {
		whole[pending.Table] = pending.Where == ""
	}
	for _, table := range current.Tables {
		filling[table.TableName] = whole[table.ID]
	}
	doubtful := slices.DeleteFunc(s.Created, func(source settings.TableName) bool { return filling[source] || s.swept[source] != "" })
	s.Created = nil
	finished, err := s.lastFinished(ctx, doubtful)
	for _, source := range doubtful {
		if _, filled := finished[source]; !filled && err == nil {
			s.Warn(fmt.Sprintf("%s has had no snapshot under that name, so the warehouse has only the rows that have changed: run `rowferry snapshot %[1]s`", source))
		}
	}
	return err
}
