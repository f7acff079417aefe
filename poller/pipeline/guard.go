package pipeline

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	// growthMemory is the time over which the log's growth is averaged.
	growthMemory = time.Minute
	releaseTime  = 90 * time.Second
	// cleanupNotice is a third of SQL Server's default retention.
	cleanupNotice = 24 * time.Hour
)

// guard measures what the source holds for the pipeline, and gives that up at the user's limit.
// It comes before anything that needs the stream, which is what is down when it matters.
func (r *Run) guard(ctx context.Context) error {
	s, current := r.pipeline.Settings, r.State()
	backlog, err := r.pipeline.Source.Measure(ctx, current.Checkpoint)
	if err != nil {
		return err
	}
	if owner := backlog.Owner; owner.Exists && owner.Described && markedByAnother(owner, &current) { // A read names any other mismatch.
		return &poller.GapError{Reason: foreignLog, Elsewhere: true, NeedsPerson: true}
	}
	retained := measured(current.Activity.Retained, backlog.Retained, time.Now())
	over := s.GuardDropAt > 0 && settings.Size(backlog.Retained) >= s.GuardDropAt
	if retained.OverSince = retained.At; !over {
		retained.OverSince = time.Time{}
	} else if earlier := current.Activity.Retained; earlier != nil && !earlier.OverSince.IsZero() {
		retained.OverSince = earlier.OverSince
	}
	r.mu.Lock()
	r.backlog, r.activity.Retained = &backlog, retained
	r.mu.Unlock()
	// Log that is published may only be waiting to be released, which takes a run or two.
	releasable := settings.Size(backlog.Unread) < s.GuardDropAt && current.Gap == nil && !r.paused() && time.Since(retained.OverSince) < releaseTime
	if !over || releasable {
		if problem := retentionProblem(s, backlog, retained.PerSecond); problem != "" {
			r.Warn(problem)
		}
		return nil
	}
	if current.Unclaimed {
		r.Warn(fmt.Sprintf("the slot holds %s of log, which is above ROWFERRY_GUARD_DROP_AT. It stays, because rowferry did not make it: `rowferry setup` takes it over", settings.Size(backlog.Retained)))
		return nil
	}
	gap := &poller.GapError{Reason: fmt.Sprintf("the guard gave up the pipeline's log to save the database, which held %s of it (ROWFERRY_GUARD_DROP_AT is %s)", settings.Size(backlog.Retained), s.GuardDropAt)}
	// Saving comes first: it proves the lease, and a kill then cannot hide the loss.
	if _, err := r.Update(ctx, func(s *state.State) error {
		s.Gap = &state.Gap{Reason: gap.Reason}
		return nil
	}); err != nil {
		return err
	}
	r.Warn(gap.Reason)
	return r.pipeline.Source.DropLog(ctx, false)
}

// measured adds a measurement to the smoothed growth.
func measured(earlier *state.Retained, bytes int64, now time.Time) *state.Retained {
	next := &state.Retained{Bytes: bytes, At: now.UTC()}
	if earlier != nil && now.After(earlier.At) && bytes >= earlier.Bytes {
		elapsed := now.Sub(earlier.At).Seconds()
		next.PerSecond = float64(bytes-earlier.Bytes) / elapsed
		if earlier.PerSecond > 0 {
			next.PerSecond += (earlier.PerSecond - next.PerSecond) * math.Exp(-elapsed/growthMemory.Seconds())
		}
	}
	return next
}

// retentionProblem is empty while the log is small, and far from being cleaned up.
func retentionProblem(s *settings.Settings, b poller.Backlog, perSecond float64) string {
	if b.Cleanup != nil && *b.Cleanup < min(cleanupNotice, b.Retention/3) {
		return fmt.Sprintf("the database's cleanup may remove unread changes in %s: let the pipeline catch up, or raise the retention", roughly(*b.Cleanup))
	}
	// A limit below the threshold, the guard's or the server's, must not come unannounced.
	room, ending := b.Room, "the server discards it"
	if left := int64(s.GuardDropAt) - b.Retained; s.GuardDropAt > 0 && (room == 0 || left < room) {
		room, ending = max(left, 1), "the guard gives it up"
	}
	if s.GuardWarnAt == 0 || settings.Size(b.Retained) < s.GuardWarnAt && (room == 0 || room > b.Retained) {
		return ""
	}
	outlook := "Nothing limits that but its disk: set ROWFERRY_GUARD_DROP_AT"
	switch {
	case room > 0 && perSecond >= 1:
		outlook = fmt.Sprintf("At the present rate, %s in %s", ending, roughly(time.Duration(min(float64(room)/perSecond, 1e9))*time.Second))
	case room > 0:
		outlook = fmt.Sprintf("After %s more, %s", settings.Size(room), ending)
	case perSecond >= 1:
		outlook = fmt.Sprintf("It grows by %s an hour. %s", settings.Size(perSecond*3600), outlook)
	}
	return fmt.Sprintf("the database retains %s of log for this pipeline. %s. `rowferry doctor` says what holds it", settings.Size(b.Retained), outlook)
}

func roughly(d time.Duration) time.Duration {
	if d > 10*time.Minute {
		return d.Round(time.Minute)
	}
	return max(d, 0).Round(time.Second)
}

func cleanupSeconds(b poller.Backlog) *int64 {
	if b.Cleanup == nil {
		return nil
	}
	return new(int64(max(b.Cleanup.Seconds(), 0)))
}
