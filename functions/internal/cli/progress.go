package cli

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/shared/retry"
)

// showProgress draws the saved progress of the running snapshots, whichever run works on them, until it is stopped.
func showProgress(ctx context.Context, in *invocation.Invocation) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		bar := progressbar.NewOptions(1000, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetWidth(20),
			progressbar.OptionSetPredictTime(false), progressbar.OptionSetElapsedTime(false), progressbar.OptionShowDescriptionAtLineEnd())
		defer func() { _ = bar.Clear() }()
		for retry.Sleep(ctx, 250*time.Millisecond) == nil {
			saved, _ := in.Peek(ctx) // The work itself reports a store that is down.
			var total pipeline.SnapshotProgress
			for _, s := range saved.Snapshots {
				if s.Status == "running" {
					total.Rows, total.EstimatedRows = total.Rows+s.Rows, total.EstimatedRows+max(s.EstimatedRows, s.Rows)
					total.RowsPerSecond, total.SecondsLeft = total.RowsPerSecond+s.RowsPerSecond, max(total.SecondsLeft, s.SecondsLeft)
				}
			}
			bar.Describe(fmt.Sprintf("%d rows, %d a second, %s left", total.Rows, total.RowsPerSecond, time.Duration(total.SecondsLeft)*time.Second))
			_ = bar.Set64(999 * total.Rows / max(total.EstimatedRows, 1))
		}
	})
	return func() {
		cancel()
		watcher.Wait()
	}
}
