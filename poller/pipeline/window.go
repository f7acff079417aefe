package pipeline

import (
	"context"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/retry"
)

// AwaitWindow implements snapshot.Holder.
func (r *Run) AwaitWindow(ctx context.Context) error {
	window := r.State().Window
	if window == nil {
		return nil
	}
	// Workers also count a window's length for themselves, so none goes on for longer than that.
	if length := r.pipeline.Settings.SnapshotWindow; time.Until(window.End) > length+state.MostSkew {
		r.Warn("an earlier run's clock was far ahead of this one's: check the clocks")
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
