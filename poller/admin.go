package poller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// adminTime is the least that a command may take, since making a log waits for open transactions.
const adminTime = time.Minute

// Setup prepares the source and the state, and requests the first snapshots. It is safe to repeat.
func (p *Pipeline) Setup(ctx context.Context) (Result, error) {
	return p.administer(ctx, func(ctx context.Context, r *Run) error {
		if gap := r.knownGap(); gap != nil {
			return gap
		}
		if err := p.Source.Check(ctx, &r.Output, r.State().Checkpoint); err != nil {
			return r.noteGap(ctx, err)
		}
		if current := r.State(); current.Blank() {
			if _, err := r.adopt(ctx, false); err != nil {
				return err
			}
		}
		defer r.warnOfStandingFaults()
		return r.provision(ctx, r.State().Checkpoint, p.Settings.Snapshot == "initial")
	})
}

// Recover goes on after a gap, from the present. It requests snapshots of the tables that
// the gap concerns and of unverified ones, or else accepts them as they are.
func (p *Pipeline) Recover(ctx context.Context, snapshots bool) (Result, error) {
	return p.administer(ctx, func(ctx context.Context, r *Run) error {
		gap := r.knownGap()
		if current := r.State(); current.Blank() {
			if _, err := r.adopt(ctx, true); err != nil && !errors.As(err, &gap) {
				return err
			}
		}
		if err := r.recover(ctx, gap, snapshots); err != nil {
			return err
		}
		_, err := r.Update(ctx, func(s *state.State) error {
			if !snapshots {
				s.Unverified = nil
			}
			for _, id := range s.Unverified {
				s.RequestSnapshot(id, "")
			}
			return nil
		})
		return err
	})
}

// Teardown removes what Setup made. A log that Setup adopted stays, unless dropAdopted is set.
func (p *Pipeline) Teardown(ctx context.Context, dropAdopted bool) (Result, error) {
	return p.administer(ctx, func(ctx context.Context, r *Run) error {
		current := r.State()
		if err := p.Source.Teardown(ctx, &r.Output, current.Checkpoint, dropAdopted || !current.Blank() && !current.Adopted); err != nil {
			return err
		}
		_, err := r.Update(ctx, func(s *state.State) error {
			*s = state.State{Format: s.Format, Writes: s.Writes, Lease: s.Lease}
			return nil
		})
		return err
	})
}

// administer runs a person's command under the lease, which it asks any holder to give up.
func (p *Pipeline) administer(ctx context.Context, command func(context.Context, *Run) error) (Result, error) {
	began := time.Now()
	waitCtx, cancel := context.WithTimeout(ctx, p.Settings.Lease+p.Settings.Budget)
	defer cancel()
	run, err := p.hold(ctx, waitCtx, everyRival, func(ctx context.Context, r *Run) error {
		limit := max(adminTime, p.Settings.Budget)
		if deadline, ok := ctx.Deadline(); ok {
			limit = min(limit, time.Until(deadline)-hostMargin)
		}
		ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("it took longer than %s: try again, with a larger ROWFERRY_BUDGET if need be", limit.Round(time.Second)))
		defer cancel()
		if err := r.AwaitWindow(ctx); err != nil {
			return err
		}
		return command(ctx, r)
	})
	result := p.result(run, began)
	if errors.Is(err, errLeaseHeld) {
		return result, fmt.Errorf("%w, and did not give it up in time: try again", err)
	}
	if run != nil {
		for _, table := range run.State().Tables {
			result.Tables = append(result.Tables, table.String())
		}
	}
	return result, err
}

// adopt takes over a log that has no checkpoint, in a new epoch and with no snapshot.
func (r *Run) adopt(ctx context.Context, stateWasLost bool) (bool, error) {
	epoch := nextEpoch(r.State().Epoch)
	found, err := r.pipeline.Source.Find(ctx, formatEpoch(epoch))
	if err != nil || found == nil {
		return false, err
	}
	stateWasLost = stateWasLost || found.Ours
	_, err = r.Update(ctx, func(s *state.State) error {
		s.Checkpoint, s.Epoch, s.Adopted = found.Checkpoint, epoch, !stateWasLost
		for _, table := range s.Tables {
			if stateWasLost {
				s.Unverified = append(s.Unverified, table.ID)
			}
		}
		return nil
	})
	return true, err
}

// provision captures the configured tables, in a new log if the checkpoint has no position.
func (r *Run) provision(ctx context.Context, from state.Checkpoint, snapshots bool) error {
	epoch := r.State().Epoch
	if from.Position == "" {
		epoch = nextEpoch(epoch)
		if _, err := r.Update(ctx, func(s *state.State) error {
			s.Creating, s.Adopted, s.Epoch = s.Position == "", false, epoch
			return nil
		}); err != nil {
			return err
		}
	}
	next, err := r.pipeline.Source.Setup(ctx, from, formatEpoch(epoch))
	if err != nil {
		return err
	}
	_, err = r.Update(ctx, func(s *state.State) error {
		s.Tables = from.Tables
		s.Capture(next.Tables, snapshots)
		s.Checkpoint, s.Creating, s.Gap = next, false, nil
		return nil
	})
	r.noteTables(next.Tables)
	return err
}
