// Package retry spaces out repeated attempts.
package retry

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

const (
	// Few is the number of further attempts that rides out a hiccup, in under a second,
	// and still reports an outage quickly.
	Few = 5

	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
)

// Pause waits longer, with jitter, the more attempts have failed. Attempts count from zero.
func Pause(ctx context.Context, attempt int) error {
	limit := min(firstPause<<min(attempt, 10), longestPause)
	return Sleep(ctx, limit/2+rand.N(limit/2))
}

// Sleep waits for the duration, or returns the reason why ctx ended.
func Sleep(ctx context.Context, duration time.Duration) error {
	if duration <= 0 {
		return context.Cause(ctx)
	}
	timer := time.NewTimer(duration)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// ErrDisconnected is in every error of Disconnected.
var ErrDisconnected = errors.New("the connection to the database was lost; check the server and the network, and try again")

// Disconnected explains a driver's error for a connection that broke, which may be no more than "EOF".
func Disconnected(err error) error { return fmt.Errorf("%w: %w", ErrDisconnected, err) }
