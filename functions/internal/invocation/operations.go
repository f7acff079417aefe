package invocation

import (
	"context"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/telemetry"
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

// Measure turns a poll's outcome into metrics. It leaves out those that the poll could not know.
func Measure(result poller.Result, err error) telemetry.Sample {
	flag := func(set bool) float64 {
		if set {
			return 1
		}
		return 0
	}
	sample := telemetry.Sample{telemetry.Runs: 1, telemetry.Errors: flag(err != nil), telemetry.Events: float64(result.Events)}
	if result.Position == "" {
		return sample
	}
	sample[telemetry.LagSeconds], sample[telemetry.Paused] = result.LagSeconds, flag(result.Paused)
	sample[telemetry.SnapshotsPending], sample[telemetry.SnapshotRowsLeft] = float64(len(result.Snapshots)), 0
	for _, snapshot := range result.Snapshots {
		sample[telemetry.SnapshotRowsLeft] += float64(max(snapshot.EstimatedRows-snapshot.Rows, 0))
	}
	if !result.Skipped {
		sample[telemetry.Warnings] = float64(len(result.Warnings))
	}
	if result.RetainedBytes != nil {
		sample[telemetry.RetainedBytes] = float64(*result.RetainedBytes)
	}
	if result.CleanupSeconds != nil {
		sample[telemetry.CleanupSeconds] = float64(*result.CleanupSeconds)
	}
	return sample
}
