// Package feeds holds what the streams' reading sides share.
package feeds

import (
	"context"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller/feed"
)

// Interval is the pause between two readings of a stream that is followed.
const Interval = 250 * time.Millisecond

// Tail visits the records of a new feed, which visit may keep. With follow it waits for
// more until ctx ends, and then returns nil. A stream that does not exist yet is waited for.
func Tail(ctx context.Context, open func(feed.Options) feed.Feed, follow bool, visit func(*feed.Message) error) error {
	f := open(feed.Options{Flush: func() error { return nil }, Lost: func(string) error { return nil }, Visit: func(m *feed.Message) error {
		m.Key, m.Value = slices.Clone(m.Key), slices.Clone(m.Value)
		return visit(m)
	}})
	defer f.Close()
	for {
		_, err := f.CatchUp(ctx)
		if !follow {
			return err
		}
		if err == nil || feed.IsEmpty(err) {
			err = Await(ctx, time.Now().Add(Interval))
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // The end of ctx is how following ends.
		} else if err != nil {
			return err
		}
	}
}

// Await waits until a time, or returns the reason why ctx ended.
func Await(ctx context.Context, until time.Time) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(time.Until(until)):
		return nil
	}
}
