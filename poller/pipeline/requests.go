package pipeline

import (
	"cmp"
	"context"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
)

// Pause stops or resumes publishing. A run under way sees it within a second or so.
func (p *Pipeline) Pause(ctx context.Context, paused bool) (Result, error) {
	result, err := p.request(ctx, func(s *state.State) error {
		s.Paused = paused
		return nil
	})
	if err == nil && !paused && p.Settings.Paused {
		result.Warnings = append(result.Warnings, "ROWFERRY_PAUSED is set, so the pipeline stays paused until that is unset")
	}
	return result, err
}

// request changes the state of a pipeline that exists, without the lease.
func (p *Pipeline) request(ctx context.Context, change func(*state.State) error) (Result, error) {
	began, client := time.Now(), statestore.New(p.Store, p.Settings.Name)
	current, err := client.Load(ctx)
	if err == nil {
		current, err = client.Update(ctx, func(s *state.State) error {
			if err := cmp.Or(s.RequireSetUp(p.Settings.Name), p.checkSettings(s)); err != nil {
				return err
			}
			return change(s)
		})
	}
	result := p.result(nil, began)
	result.describe(&current, p.Settings)
	return result, err
}
