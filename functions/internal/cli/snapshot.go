package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
)

const watchInterval = 250 * time.Millisecond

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
			return a.conclude(runSnapshot(ctx, in, request, wait))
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

func runSnapshot(ctx context.Context, in *invocation.Invocation, request snapshot.Request, wait bool) (poller.Result, error) {
	began := time.Now()
	in.Settings.Linger = false
	if isTerminal(os.Stderr) {
		defer showProgress(ctx, in)()
	}
	result, err := in.Snapshot(ctx, request)
	for err == nil && request.Action != snapshot.Pause {
		i := slices.IndexFunc(result.Snapshots, func(s poller.SnapshotProgress) bool {
			return slices.Contains(result.Tables, s.Table) && (wait || s.Status == "failed")
		})
		if i < 0 {
			break
		}
		if s := result.Snapshots[i]; s.Status == "failed" {
			return result, fmt.Errorf("the snapshot of %s failed: %s", s.Table, s.Error)
		} else if s.Status == "paused" {
			return result, fmt.Errorf("the snapshot of %s was paused: go on with --resume", s.Table)
		}
		if result.Paused {
			return result, errors.New("the pipeline is paused: the snapshot starts once it is resumed")
		}
		if (result.Skipped || result.Events == 0) && !sleep(ctx, watchInterval) || ctx.Err() != nil {
			return result, errors.New("interrupted; later polls finish the snapshot")
		}
		earlier := result
		result, err = in.Poll(ctx)
		result.Events, result.Tables, result.DurationMs = result.Events+earlier.Events, earlier.Tables, time.Since(began).Milliseconds()
	}
	return result, err
}
