package poller

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rowferry/rowferry/poller/internal/retry"
	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	checkpointInterval = time.Second
	maxWarnings        = 50
)

// Run is one invocation that holds the lease.
type Run struct {
	Output
	pipeline *Pipeline
	lease    *lease

	// saving makes checkpoints reach the store in the order in which they were taken.
	saving slowLock

	mu       sync.Mutex
	pending  state.Checkpoint // the source's description, for the next checkpoint
	unsaved  bool
	held     string     // the most that a checkpoint may say, unless it is empty
	relaying *Publisher // set while its progress is the checkpoint's position
	events   int64      // published by others than relaying
	warnings []string
	activity state.Activity
	backlog  *Backlog // as the guard measured it
}

// hold runs work under the lease. It ends work's context if the lease cannot be kept.
func (p *Pipeline) hold(ctx, waitCtx context.Context, wait patienceFor, work func(context.Context, *Run) error) (*Run, error) {
	held, err := acquire(waitCtx, NewLedger(p.Store, p.Settings.Name), p.Settings.Lease, wait)
	if err != nil {
		return nil, err
	}
	r := &Run{pipeline: p, lease: held, saving: newSlowLock(), warnings: slices.Clone(p.Settings.Warnings)}
	r.activity = held.latest().Activity
	r.activity.Counts = maps.Clone(r.activity.Counts)
	// This publisher only looks destinations up. Each spell of relaying has its own.
	r.Output = Output{Publisher: NewPublisher(p.Stream, held.confirm), Store: p.Store, Overflow: p.Overflow, Warn: r.warn}

	workCtx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	done := make(chan struct{})
	var keeper sync.WaitGroup
	var keeperErr error
	keeper.Go(func() {
		keepCtx, cancel := withoutCancel(ctx)
		defer cancel()
		if keeperErr = r.keep(keepCtx, done); keeperErr != nil {
			abort(keeperErr)
		}
	})
	err = work(workCtx, r)
	close(done)
	keeper.Wait()

	finishCtx, cancel := grace(ctx, storeTimeout)
	defer cancel()
	p.Source.Close(finishCtx)
	releaseErr := held.release(finishCtx, r.currentActivity())
	if errors.Is(releaseErr, errLeaseLost) {
		// Whatever else a stale holder met, such as a slot ahead of its checkpoint, follows from this.
		return r, releaseErr
	}
	return r, cmp.Or(err, keeperErr, releaseErr)
}

// keep saves progress, renews the lease and looks for requests, until done is closed.
func (r *Run) keep(ctx context.Context, done <-chan struct{}) error {
	ticker := time.NewTicker(min(checkpointInterval, r.lease.duration/4))
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-ticker.C:
		}
		var err error
		if r.dirty() || r.lease.age() > r.lease.duration/3 {
			err = r.Save(ctx)
		} else {
			err = r.lease.look(ctx)
		}
		// The store may be away for as long as the lease lasts.
		if errors.Is(err, errLeaseLost) || err != nil && r.lease.age() > r.lease.duration {
			return err
		}
	}
}

// Describe sets the tables and the source's details that later checkpoints carry.
// A source calls it before it marks a position that depends on them.
func (r *Run) Describe(tables []state.Table, details json.RawMessage) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(tables, r.pending.Tables) || !slices.Equal(details, r.pending.Source) {
		r.pending.Tables, r.pending.Source, r.unsaved = slices.Clone(tables), details, true
	}
}

// Hold keeps checkpoints at or below a position, however much is acknowledged. An empty one ends that.
func (r *Run) Hold(position string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held = position
}

// Commit waits until all that was published is acknowledged, saves the checkpoint, and returns its position.
func (r *Run) Commit(ctx context.Context) (string, error) {
	if err := r.Publisher.Flush(ctx); err != nil {
		return "", err
	}
	return r.save(ctx)
}

// save writes only if there is something new, and returns the saved position.
func (r *Run) save(ctx context.Context) (string, error) {
	r.saving.Lock() // A save under way has already cleared unsaved.
	dirty := r.dirty()
	r.saving.Unlock()
	if dirty {
		if err := r.Save(ctx); err != nil {
			return "", err
		}
	}
	return r.State().Position, nil
}

// Save saves the checkpoint as far as it is acknowledged, if this run still holds the lease.
func (r *Run) Save(ctx context.Context) error {
	_, err := r.Update(ctx, func(*state.State) error { return nil })
	return err
}

// Update is Save together with another change.
func (r *Run) Update(ctx context.Context, change func(*state.State) error) (state.State, error) {
	r.saving.Lock()
	defer r.saving.Unlock()
	position := r.acknowledged() // before the description, which must be at least as new
	r.mu.Lock()
	described, unsaved := r.pending, r.unsaved
	r.unsaved = false
	r.mu.Unlock()
	activity := r.currentActivity()
	saved, err := r.lease.update(ctx, func(s *state.State) error {
		s.Activity = activity
		s.Position = max(s.Position, position)
		if unsaved {
			s.Source = described.Source
			s.Capture(described.Tables, r.pipeline.Settings.Snapshot == "initial")
		}
		return change(s)
	})
	if err != nil && unsaved {
		r.mu.Lock()
		r.unsaved = true
		r.mu.Unlock()
	}
	return saved, err
}

// State returns the state as last seen. The caller must not change it.
func (r *Run) State() state.State { return r.lease.latest() }

// Count adds events that snapshot workers published to the run's.
func (r *Run) Count(events int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events += events
}

func (r *Run) acknowledged() string {
	r.mu.Lock()
	publisher := r.relaying
	r.mu.Unlock()
	if publisher == nil {
		return ""
	}
	position := publisher.Progress().Position
	r.mu.Lock() // afterwards, since a hold comes before what it holds back
	defer r.mu.Unlock()
	if r.held != "" {
		return min(position, r.held)
	}
	return position
}

func (r *Run) dirty() bool {
	moved := r.acknowledged() > r.State().Position
	r.mu.Lock()
	defer r.mu.Unlock()
	return moved || r.unsaved
}

func (r *Run) warn(message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.warnings) < maxWarnings && !slices.Contains(r.warnings, message) {
		r.warnings = append(r.warnings, message)
		r.pipeline.Log.Warn(message)
	}
}

// AwaitWindow waits out a snapshot window whose workers may still be publishing, and closes it.
func (r *Run) AwaitWindow(ctx context.Context) error {
	window := r.State().Window
	if window == nil {
		return nil
	}
	// Workers also count a window's length for themselves, so none goes on for longer than that.
	if length := r.pipeline.Settings.SnapshotWindow; time.Until(window.End) > length+state.MostSkew {
		r.warn("an earlier run's clock was far ahead of this one's: check the clocks")
		window = &state.Window{Position: window.Position, End: time.Now().Add(length).UTC()}
		if _, err := r.Update(ctx, func(s *state.State) error {
			s.Window = window
			return nil
		}); err != nil {
			return err
		}
	}
	if err := retry.Sleep(ctx, time.Until(window.End.Add(state.WindowMargin))); err != nil {
		return err
	}
	_, err := r.Update(ctx, func(s *state.State) error {
		s.Window = nil
		return nil
	})
	return err
}
