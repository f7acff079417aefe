package invocation

import (
	"context"

	"github.com/rowferry/rowferry/poller"
)

// Status says where the pipeline stands.
func (in *Invocation) Status(ctx context.Context) (poller.Status, error) {
	return with(ctx, in, func(p *parts) (poller.Status, error) { return p.Status(ctx) })
}

// Doctor says what is wrong.
func (in *Invocation) Doctor(ctx context.Context) (poller.Diagnosis, error) {
	return with(ctx, in, func(p *parts) (poller.Diagnosis, error) {
		if err := in.requireTables(); err != nil {
			return poller.Diagnosis{}, err
		}
		return p.Doctor(ctx), nil
	})
}

// Pause stops or resumes publishing.
func (in *Invocation) Pause(ctx context.Context, paused bool) (poller.Result, error) {
	return with(ctx, in, func(p *parts) (poller.Result, error) { return p.Pause(ctx, paused) })
}

// Skip leaves out the event at which the pipeline is stuck.
func (in *Invocation) Skip(ctx context.Context, position string) (poller.Result, error) {
	return with(ctx, in, func(p *parts) (poller.Result, error) {
		result, err := p.Skip(ctx, position)
		if err == nil {
			in.Log.Warn("an event will be left out, on request", "position", position)
		}
		return result, err
	})
}
