package pipeline

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	// Writes are taken for a rate once they have gone on for so long. A burst is only a backlog.
	sustained = 5 * time.Second
	// usableShare of a stream is what pacing aims to reach.
	usableShare = 0.85
)

// Allowance implements snapshot.Holder.
func (r *Run) Allowance() state.Allowance { return r.publisher.Allowance() }

// SetAllowance implements snapshot.Holder.
func (r *Run) SetAllowance(a state.Allowance) { r.publisher.SetAllowance(a) }

func (r *Run) snapshotPending() bool {
	return slices.ContainsFunc(r.State().Snapshots, state.Snapshot.Active)
}

// Room implements poller.Checkpointer. The log's turn is as long as a window, so each gets about half of the stream.
func (r *Run) Room() int {
	if !r.snapshotPending() {
		return math.MaxInt
	}
	return r.publisher.Fitting(r.pipeline.Settings.SnapshotWindow, math.MaxInt)
}

// warnOfSlowStream is for a run that did not catch up. It compares the rate at which the source wrote what was published with the stream's.
func (r *Run) warnOfSlowStream() {
	progress, allowance := r.publisher.Progress(), r.Allowance()
	written := progress.Committed.Sub(progress.FirstCommitted)
	if written < sustained {
		return
	}
	events, cost := float64(progress.Messages)/written.Seconds(), float64(progress.Cost)/written.Seconds()
	switch most := r.publisher.Fitting(time.Second, math.MaxInt); {
	case allowance.Rate > 0 && cost > max(allowance.Rate, allowance.Ceiling):
		r.Warn(fmt.Sprintf("the source writes %.0f events a second, which is more than the stream takes, so the backlog grows. Give the stream %.0f Kinesis shards or Event Hubs units, or a quota of as many MB a second",
			events, math.Ceil(cost/usableShare/state.UnitRate)))
	case allowance.Rate == 0 && events > float64(most):
		r.Warn(fmt.Sprintf("the source writes %.0f events a second, which is more than its cap lets through, so the backlog grows. Raise ROWFERRY_MAX_EVENTS_PER_SECOND or ROWFERRY_MAX_BYTES_PER_SECOND", events))
	}
}

// aggregationHint ends the warning about a hot row.
func (r *Run) aggregationHint() string {
	if r.pipeline.Settings.KinesisAggregation {
		return ""
	}
	return ". ROWFERRY_KINESIS_AGGREGATION sends many of them at once"
}
