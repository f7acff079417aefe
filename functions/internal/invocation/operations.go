package invocation

import (
	"context"

	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/shared/settings"
)

// Status says where the pipeline stands.
func (in *Invocation) Status(ctx context.Context) (pipeline.Status, error) {
	return with(ctx, in, func(p *adapters) (pipeline.Status, error) { return p.Status(ctx) })
}

// Doctor says what is wrong.
func (in *Invocation) Doctor(ctx context.Context) (pipeline.Diagnosis, error) {
	return with(ctx, in, func(p *adapters) (pipeline.Diagnosis, error) {
		if err := in.requireTables(); err != nil {
			return pipeline.Diagnosis{}, err
		}
		return p.Doctor(ctx), nil
	})
}

// Pause stops or resumes publishing.
func (in *Invocation) Pause(ctx context.Context, paused bool) (pipeline.Result, error) {
	return with(ctx, in, func(p *adapters) (pipeline.Result, error) { return p.Pause(ctx, paused) })
}

// Skip leaves out the event at which the pipeline is stuck.
func (in *Invocation) Skip(ctx context.Context, position string) (pipeline.Result, error) {
	return with(ctx, in, func(p *adapters) (pipeline.Result, error) {
		result, err := p.Skip(ctx, position)
		if err == nil {
			in.Log.Warn("an event will be left out, on request", "position", position)
		}
		return result, err
	})
}

// WriteCost measures what triggers would add to a table's writes. It needs no pipeline.
func (in *Invocation) WriteCost(ctx context.Context, table string, rows int) (any, error) {
	if rows < 1 {
		return nil, settings.Errorf("--rows must be 1 or more")
	}
	return in.host.WriteCost(ctx, in.Settings, table, rows)
}
