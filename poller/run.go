package poller

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/rowferry/rowferry/poller/internal/state"
)

const maxWarnings = 50

// Run is one invocation that holds the lease.
type Run struct {
	Output
	pipeline *Pipeline
	lease    *lease

	// saving makes checkpoints reach the store in the order in which they were taken.
	saving slowLock

	mu                sync.Mutex
	pending           state.Checkpoint // the source's description, for the next checkpoint
	unsaved           bool
	held              string     // the most that a checkpoint may say, unless it is empty
	relaying          *Publisher // set while its progress is the checkpoint's position
	events            int64      // published by others than relaying
	warnings, changes []string
	activity          state.Activity
	backlog           *Backlog // as the guard measured it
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
