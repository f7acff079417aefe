package invocation

import (
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/shared/telemetry"
)

// Measure turns a poll's outcome into metrics. It leaves out those that the poll could not know.
func Measure(result pipeline.Result, err error) telemetry.Sample {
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
