package pipeline

import (
	"context"

	"github.com/rowferry/rowferry/poller/internal/position"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// NewEpoch implements poller.Checkpointer. One write carries both, since a position means nothing in another epoch.
func (r *Run) NewEpoch(ctx context.Context, renumber func(epoch string) state.Checkpoint) error {
	epoch := position.NextEpoch(r.State().Epoch)
	next := renumber(position.FormatEpoch(epoch))
	_, err := r.Update(ctx, func(s *state.State) error {
		s.Checkpoint, s.Epoch = next, epoch
		return nil
	})
	return err
}
