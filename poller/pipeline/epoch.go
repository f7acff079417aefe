package pipeline

import (
	"context"
	"fmt"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// NewEpoch implements poller.Checkpointer. One write carries both, since a position means nothing in another epoch.
func (r *Run) NewEpoch(ctx context.Context, renumber func(epoch string) state.Checkpoint) error {
	epoch := nextEpoch(r.State().Epoch)
	next := renumber(formatEpoch(epoch))
	_, err := r.Update(ctx, func(s *state.State) error {
		s.Checkpoint, s.Epoch = next, epoch
		return nil
	})
	return err
}

// nextEpoch is from the clock, since the last one may have been lost with the state.
func nextEpoch(known uint64) uint64 { return max(uint64(time.Now().UnixMilli()), known+1) }

func formatEpoch(epoch uint64) string { return fmt.Sprintf("%012x", epoch) }
