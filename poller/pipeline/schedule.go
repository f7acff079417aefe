package pipeline

import (
	"context"
	"errors"
	"time"
)

const (
	// hostMargin is left between the budget's end and the moment at which a function is killed.
	hostMargin = 500 * time.Millisecond

	shortestReserve = 250 * time.Millisecond
	longestReserve  = 3 * time.Second
)

// errOutOfTime ends the reading part of a run. It is no failure.
var errOutOfTime = errors.New("the run's budget is spent")

// schedule divides a run's time. Reading stops first, which leaves a reserve for what is
// buffered, for what is in flight, and for the checkpoint.
type schedule struct {
	stopReading time.Time
	reserve     time.Duration
	// overtime is set once the run has gone beyond its budget, for one large transaction.
	overtime bool
}

func newSchedule(ctx context.Context, budget time.Duration) schedule {
	if deadline, ok := ctx.Deadline(); ok {
		budget = min(budget, time.Until(deadline)-hostMargin)
	}
	reserve := min(max(budget/5, shortestReserve), longestReserve)
	return schedule{stopReading: time.Now().Add(budget - reserve), reserve: reserve}
}

func (s schedule) reading(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithDeadlineCause(ctx, s.stopReading, errOutOfTime)
}

// shutdownContext gives a step of the wind-down its share of the reserve, even if ctx is cancelled.
func (s schedule) shutdownContext(ctx context.Context, tenths time.Duration) (context.Context, context.CancelFunc) {
	return cleanupContext(ctx, s.reserve*tenths/10)
}

// withoutCancel keeps only ctx's deadline: an interrupted run still saves its progress.
func withoutCancel(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, ok := ctx.Deadline(); ok {
		return context.WithDeadline(context.WithoutCancel(ctx), deadline)
	}
	return context.WithCancel(context.WithoutCancel(ctx))
}

// cleanupContext lasts for limit even if ctx is cancelled, but not beyond its deadline.
func cleanupContext(ctx context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	end := time.Now().Add(limit)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(end) {
		end = deadline
	}
	return context.WithDeadlineCause(context.WithoutCancel(ctx), end, errOutOfTime)
}

// interrupted reports whether err only says that the run's time ended, or that it was asked to stop.
func interrupted(ctx context.Context, err error) bool {
	cause := context.Cause(ctx)
	return errors.Is(err, errOutOfTime) ||
		cause != nil && !errors.Is(cause, errLeaseLost) && (errors.Is(err, cause) || errors.Is(err, ctx.Err()))
}
