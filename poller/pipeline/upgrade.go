package pipeline

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/poller/internal/wording"
)

// upgrade records the settings of a pipeline of format 1, unless its state shows that they are not its own.
func (r *Run) upgrade(ctx context.Context, repartitioned bool) error {
	current := r.State()
	tables, topics, err := r.pipeline.outline(ctx, current.Checkpoint)
	if err != nil {
		return err
	}
	if err := r.pipeline.checkDestinations(ctx, &current, topics, repartitioned); err != nil {
		return err
	}
	r.pipeline.Log.Info("the pipeline has no recorded settings yet, so this run records its own", "settings", r.pipeline.Settings.Record())
	return r.record(ctx, &revision{tables: tables, next: r.pipeline.Settings.Record()})
}

// checkDestinations compares the stream with what format 1 knows: the names of those destinations that have lanes.
func (p *Pipeline) checkDestinations(ctx context.Context, current *state.State, topics []string, repartitioned bool) error {
	pins, err := statestore.LoadLanes(ctx, p.Store, p.Settings.Name)
	if err != nil {
		return err
	}
	if !p.usedStream(current, len(pins) > 0) {
		return state.Unrecorded("nothing shows that it has published to the file %s (is ROWFERRY_STREAM set?)", p.Settings.Stream.Target)
	}
	if p.Settings.Stream.Scheme == "file" || topics == nil {
		return nil
	}
	var failure error
	for _, topic := range topics {
		d, err := p.probe(ctx, topic)
		switch before, pinned := pins[d.Name]; {
		case poller.IsTemporary(err):
			return err
		case err != nil:
			failure = err
		case pinned && before != d.Lanes && !repartitioned:
			return repartitionedError(d, before)
		case pinned, d.Lanes == 0 && len(pins) == 0:
			return nil
		}
	}
	if len(pins) == 0 {
		return errors.Join(failure, state.Unrecorded("it has not published to the stream in ROWFERRY_STREAM"))
	}
	return errors.Join(failure, state.Unrecorded("it has published to %s, where ROWFERRY_STREAM and ROWFERRY_TOPIC_PREFIX do not lead", wording.ListSome(slices.Sorted(maps.Keys(pins)))))
}

// usedStream is false for a file that the pipeline does not seem to have written. Kinesis leaves no
// lanes behind, so the default file, which a missing setting leads to, must also be newer than the pipeline.
func (p *Pipeline) usedStream(current *state.State, hasLanes bool) bool {
	s := p.Settings
	if s.Stream.Scheme != "file" || strings.Contains(s.Stream.Target, "{topic}") {
		return true
	}
	file, err := os.Stat(s.Stream.Target)
	if err != nil || !s.DefaultStream {
		return err == nil && (!hasLanes || file.Size() > 0)
	}
	written := file.Size() > 0 && !file.ModTime().Before(time.UnixMilli(int64(current.Epoch)).Truncate(time.Second))
	return !hasLanes && s.State.Scheme == "file" && (written || len(current.Activity.Counts) == 0)
}
