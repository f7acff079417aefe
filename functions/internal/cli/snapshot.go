package cli

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/retry"
)

func (a *app) snapshotCommand() *cobra.Command {
	var wait bool
	request := snapshot.Request{Action: snapshot.Start}
	chosen := map[snapshot.Action]*bool{}
	command := &cobra.Command{
		Use:   "snapshot TABLE...",
		Short: "Copy tables to the stream, while their changes go on",
		Long: `Snapshot requests a copy of captured tables, and works on it for one budget. Later
polls finish it. If another run holds the lease, that run does the work.`,
		Example: `  rowferry snapshot public.orders --wait
  rowferry snapshot public.orders --where "placed_at > '2026-01-01'"
  rowferry snapshot 'public.*' --pause`,
		Args: cobra.MinimumNArgs(1),
		RunE: a.action(func(ctx context.Context, in *invocation.Invocation, tables []string) error {
			request.Tables = tables
			for action, set := range chosen {
				if *set {
					request.Action = action
				}
			}
			if a.progress != nil {
				defer a.progress(ctx, in)()
			}
			return a.conclude(in.Snapshot(ctx, request, wait))
		}),
	}
	flags := command.Flags()
	flags.StringVar(&request.Where, "where", "", "copy only the rows that meet this SQL condition")
	flags.BoolVar(&wait, "wait", false, "stay until the snapshot is done")
	chosen[snapshot.Pause] = flags.Bool("pause", false, "stop working on the snapshot, and keep its progress")
	chosen[snapshot.Resume] = flags.Bool("resume", false, "go on with a paused or failed snapshot")
	chosen[snapshot.Cancel] = flags.Bool("cancel", false, "forget the snapshot")
	command.MarkFlagsMutuallyExclusive("where", "pause", "resume", "cancel")
	command.MarkFlagsMutuallyExclusive("wait", "pause", "cancel")
	return command
}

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
