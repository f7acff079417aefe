package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// undoReserve is the most of a function's time that is kept for undoing.
const undoReserve = 5 * time.Second

var errSetupOutOfTime = errors.New("the function's time is nearly spent: try again, with a longer timeout if need be")

// leavingTimeToUndo ends a first setup some time before the function that runs it.
func leavingTimeToUndo(ctx, invocation context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := invocation.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadlineCause(ctx, deadline.Add(-min(undoReserve, time.Until(deadline)/4)), errSetupOutOfTime)
}

// undo takes back a first setup that failed, since a log that no run reads fills the database's disk.
// The state goes last, so that a kill leaves one by which setup or teardown can finish.
func (r *Run) undo(invocation context.Context, newLog bool) error {
	ctx, cancel := cleanupContext(invocation, max(adminTime, r.pipeline.Settings.MaxBudget))
	defer cancel()
	// This also shows that the lease is still held, and takes back a save whose reply was lost.
	_, err := r.Update(ctx, func(s *state.State) error {
		if newLog {
			s.Checkpoint, s.Snapshots, s.Creating = state.Checkpoint{}, nil, true
		}
		return nil
	})
	if err == nil {
		err = r.pipeline.Source.Undo(ctx)
	}
	if err == nil {
		_, err = r.Update(ctx, forget)
	}
	if err != nil {
		return fmt.Errorf("what setup made could not be removed again (%v), and may fill the database's disk: run `rowferry setup` again, or `rowferry teardown`", err) //nolint:errorlint // The first failure decides the exit code.
	}
	return nil
}

func forget(s *state.State) error {
	*s = state.State{Format: s.Format, Writes: s.Writes, Lease: s.Lease}
	return nil
}
