package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/retry"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/shared/telemetry"
)

const longestRetry = 30 * time.Second

// Monitor serves health and metrics at an address until ctx ends. The command's main supplies
// it, so that no cloud's binary links a metrics library.
type Monitor func(ctx context.Context, address, pipeline string, timeout time.Duration) (observe func(telemetry.Sample), err error)

func (a *app) runCommand() *cobra.Command {
	var listen string
	var interval time.Duration
	command := &cobra.Command{
		Use:   "run",
		Short: "Poll in a loop, on a laptop or in a container",
		Long: `Run polls until it is interrupted, and prints the result of each poll that did something.
It tries again after a failure, and exits on one that needs a person, such as a gap,
unless ROWFERRY_GUARD_DROP_AT is set: the guard acts only while something polls.`,
		Example: `  rowferry run
  rowferry run --linger --listen :9187`,
		Args: cobra.NoArgs,
		RunE: a.action(func(ctx context.Context, in *invocation.Invocation, _ []string) (err error) {
			if interval < 0 {
				return settings.Errorf("--interval must not be negative")
			}
			observe := func(telemetry.Sample) {}
			if listen != "" {
				if observe, err = a.monitor(ctx, listen, in.Settings.Name, in.Settings.Budget+max(in.Settings.Budget, in.Settings.MaxBudget)+interval+longestRetry); err != nil {
					return err
				}
			}
			return a.loop(ctx, in, interval, observe)
		}),
	}
	command.Flags().DurationVar(&interval, "interval", time.Second, "pause after a poll that caught up")
	command.Flags().StringVar(&listen, "listen", "", "serve /healthz, /readyz and /metrics at this address")
	return command
}

func (a *app) loop(ctx context.Context, in *invocation.Invocation, interval time.Duration, observe func(telemetry.Sample)) error {
	for backoff := time.Duration(0); ; {
		result, err := in.Poll(ctx)
		if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, ctx.Err())) {
			err = nil
		}
		observe(invocation.Measure(result, err))
		if result.Events > 0 || err != nil {
			_ = a.conclude(result, err)
		}
		pause := interval
		switch {
		case ctx.Err() != nil, settings.IsError(err), errors.Is(err, poller.ErrNotSetUp),
			errors.As(err, new(*poller.GapError)) && in.Settings.GuardDropAt == 0:
			return err
		case err != nil:
			backoff = min(2*backoff+time.Second, longestRetry)
			pause = backoff
			in.Log.Error("the poll failed", "error", err, "retry_in", backoff.String())
		case !result.Skipped && !result.Paused && (in.Settings.Linger || !result.CaughtUp && result.Events > 0):
			backoff, pause = 0, 0
		default:
			backoff = 0
		}
		if retry.Sleep(ctx, pause) != nil {
			return nil //nolint:nilerr // A signal is how it ends.
		}
	}
}
