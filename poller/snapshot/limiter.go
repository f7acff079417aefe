package snapshot

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/rowferry/rowferry/shared/retry"
)

// RowLimiter returns the rows that one query may read, and the wait that follows a query. A rate of zero is no limit.
func RowLimiter(chunkRows, perSecond int) (limit int, wait func(ctx context.Context, rows int64) error) {
	if perSecond == 0 {
		return chunkRows, func(context.Context, int64) error { return nil }
	}
	limit = min(chunkRows, max(1, perSecond/10))
	limiter := rate.NewLimiter(rate.Limit(perSecond), limit)
	limiter.AllowN(time.Now(), limit) // Each window has a new one, so none may start with rows to spare.
	return limit, func(ctx context.Context, rows int64) (err error) {
		// A table that is read by block may give more rows than were asked for. WaitN would not wait into a deadline.
		for ; rows > 0 && err == nil; rows -= int64(limit) {
			err = retry.Sleep(ctx, limiter.ReserveN(time.Now(), min(int(rows), limit)).Delay())
		}
		return err
	}
}
