package poller

import (
	"context"
	"errors"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// GapError says that the log no longer holds every change after the checkpoint.
type GapError struct {
	Reason string
	// Tables holds the IDs of the tables concerned. It is empty if the whole log is.
	Tables []string
	// Elsewhere says that this may only be the wrong database, so that the gap is not remembered.
	Elsewhere bool
	// NeedsPerson says that recovering unattended could follow the wrong server from then on.
	NeedsPerson bool
}

func (e *GapError) Error() string {
	return "changes may be missing: " + e.Reason +
		". Run `rowferry recover` to go on from now with new snapshots, or `rowferry recover --no-snapshot` to accept the loss"
}

// Finding is the gap as doctor reports it.
func (e *GapError) Finding() Finding {
	return Finding{
		Check: "gap", Fault: true, Problem: "changes may be missing: " + e.Reason,
		Cure: "Go on from now with new snapshots, or add --no-snapshot to accept the loss.", Commands: []string{"rowferry recover"},
	}
}

func (r *Run) knownGap() *GapError {
	if gap := r.State().Gap; gap != nil {
		return &GapError{Reason: gap.Reason, Tables: gap.Tables}
	}
	return nil
}

// noteGap returns err, and saves it first if it is a gap.
func (r *Run) noteGap(ctx context.Context, err error) error {
	gap, isGap := errors.AsType[*GapError](err)
	if !isGap || gap.Elsewhere || r.State().Position == "" {
		return err
	}
	ctx, cancel := grace(ctx, storeTimeout)
	defer cancel()
	_, saveErr := r.Update(ctx, func(s *state.State) error {
		s.Gap = &state.Gap{Reason: gap.Reason, Tables: gap.Tables}
		return nil
	})
	return errors.Join(err, saveErr)
}

// mayRecover fails unless the log that a run would replace unattended is surely this pipeline's.
// It asks the source again, since a gap may be from an earlier run, with another SOURCE.
func (r *Run) mayRecover(ctx context.Context, gap *GapError) error {
	current := r.State()
	owner, err := r.pipeline.Source.Owner(ctx, current.Checkpoint)
	if err != nil {
		return err
	}
	why := owner.needsPerson(&current)
	if why == "" && current.Adopted && owner.Exists && len(gap.Tables) == 0 {
		why = "rowferry did not make the slot, and something else may be reading it"
	}
	if why != "" {
		return &GapError{Reason: gap.Reason + ". ROWFERRY_ON_GAP does not apply, because " + why, NeedsPerson: true}
	}
	return r.claim(ctx, owner, byPoll)
}

// recover forgets what the gap, and any further one, made worthless, and sets that up anew.
// The gap may be nil. The state keeps its checkpoint until the end, so that a kill cannot hide a gap.
func (r *Run) recover(ctx context.Context, gap *GapError, snapshots bool) error {
	// Only the holder of the lease may conclude that there is a gap.
	if err := r.Save(ctx); err != nil {
		return err
	}
	remains, logLost, fits := r.State().Checkpoint, false, roomIn(r.State())
	for {
		if gap != nil {
			r.warn("recovering, because " + gap.Reason)
			remains.Tables = slices.DeleteFunc(slices.Clone(remains.Tables), func(t state.Table) bool { return slices.Contains(gap.Tables, t.ID) })
			if logLost = len(gap.Tables) == 0; logLost {
				remains = state.Checkpoint{Source: remains.Source} // It remembers which columns are hidden.
			}
		}
		// Only a recovery that can finish may begin.
		err := r.pipeline.Source.Check(ctx, &r.Output, remains, fits)
		if err == nil {
			break
		}
		if remains.Position == "" || !errors.As(err, &gap) {
			return err
		}
	}
	if logLost {
		if err := r.pipeline.Source.DropLog(ctx, true); err != nil {
			return err
		}
	}
	return r.provision(ctx, remains, snapshots)
}
