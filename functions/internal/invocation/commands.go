package invocation

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

func (in *Invocation) requireTables() error {
	if in.Settings.Tables.Empty() {
		return settings.Errorf("ROWFERRY_TABLES is not set: list the tables to capture, such as public.orders,public.customers")
	}
	return nil
}

func (in *Invocation) withTables(ctx context.Context, use func(*parts) (poller.Result, error)) (poller.Result, error) {
	return with(ctx, in, func(p *parts) (poller.Result, error) {
		if err := in.requireTables(); err != nil {
			return poller.Result{}, err
		}
		return use(p)
	})
}

// Poll is one scheduled run.
func (in *Invocation) Poll(ctx context.Context) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) { return p.Poll(ctx) })
}

// Peek reports the position and the unfinished snapshots.
func (in *Invocation) Peek(ctx context.Context) (poller.Result, error) {
	return with(ctx, in, func(p *parts) (poller.Result, error) { return p.Peek(ctx) })
}

// Setup creates the pipeline, or brings it in line with the settings.
func (in *Invocation) Setup(ctx context.Context) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) { return p.Setup(ctx) })
}

// Script returns the SQL that a DBA runs before Setup.
func (in *Invocation) Script(ctx context.Context) (string, error) {
	if err := in.requireTables(); err != nil {
		return "", err
	}
	source, err := in.source(ctx)
	if err != nil {
		return "", err
	}
	defer source.Close(ctx)
	return source.Script(ctx)
}

// Recover goes on after a gap.
func (in *Invocation) Recover(ctx context.Context, allowed poller.Recovery) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) { return p.Recover(ctx, allowed) })
}

// Teardown removes the pipeline.
func (in *Invocation) Teardown(ctx context.Context, dropAdopted bool) (poller.Result, error) {
	return with(ctx, in, func(p *parts) (poller.Result, error) {
		result, err := p.Teardown(ctx, dropAdopted)
		if err != nil {
			return result, err
		}
		return result, errors.Join(snapshot.Forget(ctx, p.Store, in.Settings.Name), poller.UnpinLanes(ctx, p.Store, in.Settings.Name))
	})
}

// Snapshot saves a request, and works for one budget if that leaves something to do.
// The result's Tables are those of the request.
func (in *Invocation) Snapshot(ctx context.Context, request snapshot.Request) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) {
		tables, err := p.coordinator.Submit(ctx, p.Pipeline, request)
		if err != nil {
			return poller.Result{}, err
		}
		next := p.Poll
		if request.Action == snapshot.Pause || request.Action == snapshot.Cancel {
			next = p.Peek
		}
		result, err := next(ctx)
		result.Tables = tables
		return result, err
	})
}

// Chunk is one snapshot worker.
func (in *Invocation) Chunk(ctx context.Context, task []byte) (json.RawMessage, error) {
	return with(ctx, in, func(p *parts) (json.RawMessage, error) {
		if p.SettingsErr != nil {
			return nil, p.SettingsErr
		}
		return p.worker.Invoke(ctx, task)
	})
}
