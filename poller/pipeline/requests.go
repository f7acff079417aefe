package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/shared/settings"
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

// rememberedSkips bounds the record in the state. The logs have the older ones.
const rememberedSkips = 20

// Skip leaves out the event at which the last run failed. Naming its position is the consent.
func (p *Pipeline) Skip(ctx context.Context, position string) (Result, error) {
	return p.request(ctx, func(s *state.State) error {
		switch last := s.Activity.LastRun; {
		case s.Skipped(position):
		case last == nil || last.StuckAt == "":
			return settings.Errorf("the last run did not fail at an event, so there is none to skip: see `rowferry status`")
		case last.StuckAt != position:
			return settings.Errorf("the last run failed at the event at %s, and no other can be skipped", last.StuckAt)
		default:
			s.Skips = append(s.Skips[max(0, len(s.Skips)-rememberedSkips+1):], state.Skip{Position: position, At: time.Now().UTC(), Error: last.Error})
		}
		return nil
	})
}

// skipper returns the Output's Skips. The position is compared only while a skip lies ahead.
func (r *Run) skipper() func(position []byte) bool {
	current := r.State()
	if !slices.ContainsFunc(current.Skips, func(skip state.Skip) bool { return skip.Position >= current.Position }) {
		return nil
	}
	return func(position []byte) bool {
		if !current.Skipped(string(position)) {
			return false
		}
		r.Warn(fmt.Sprintf("the event at %s is left out, as `rowferry skip` asked. Its row is stale for consumers until it changes again, or has a snapshot", position))
		return true
	}
}
