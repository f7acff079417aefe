package feed

import (
	"context"
	"slices"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/shared/retry"
)

// Interval is the pause between two readings of a stream that is followed.
const Interval = 250 * time.Millisecond

// Tail visits a stream's records from the oldest on, and visit may keep them. With follow it waits
// for more until ctx ends, and then returns nil. A stream that does not exist yet is then waited for.
func Tail(ctx context.Context, stream Reader, follow bool, visit func(events.Record) error) error {
	f := stream.Feed(Options{Browse: true, Flush: func() error { return nil }, Lost: func(string) error { return nil }, Visit: func(m *Message) error {
		m.Key, m.Value = slices.Clone(m.Key), slices.Clone(m.Value)
		return visit(m.Record)
	}})
	defer f.Close()
	for {
		reach, err := f.CatchUp(ctx)
		switch {
		case err == nil && reach.More:
		case !follow:
			return err
		case err == nil || IsEmpty(err):
			err = retry.Sleep(ctx, Interval)
		}
		if follow && ctx.Err() != nil {
			return nil //nolint:nilerr // The end of ctx is how following ends.
		} else if err != nil {
			return err
		}
	}
}
