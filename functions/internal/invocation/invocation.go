package invocation

import (
	"context"
	"errors"
	"log/slog"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/poller/sqlserver"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/shared/telemetry"
)

// Source is all that a kind of database provides.
type Source interface {
	poller.Source
	snapshot.Source
}

// Invocation runs commands with one reading of the settings.
type Invocation struct {
	Settings *settings.Settings
	Log      *slog.Logger
	host     *Host

	openStream   func(context.Context) (Stream, error)
	openStore    func(context.Context) (poller.Store, error)
	openOverflow func(context.Context) (poller.Overflow, error)
}

// New reads the settings from the environment and checks them. It contacts nothing.
func (h *Host) New() (*Invocation, error) {
	s, err := settings.Load()
	if err != nil {
		return nil, err
	}
	in := &Invocation{Settings: s, host: h, Log: telemetry.NewLogger(s.LogLevel, s.LogFormat).With("pipeline", s.Name)}
	for _, warning := range s.Warnings {
		in.Log.Warn(warning)
	}
	if in.openStream, err = opener("STREAM", s.Stream, h.Streams); err != nil {
		return nil, err
	}
	if in.openStore, err = opener("STATE", s.State, h.Stores); err != nil {
		return nil, err
	}
	if s.Overflow.Scheme != "" {
		in.openOverflow, err = opener("OVERFLOW", s.Overflow, h.Overflows)
	}
	return in, err
}

// parts are the adapters of one command.
type parts struct {
	*poller.Pipeline
	coordinator *snapshot.Coordinator
	worker      *snapshot.Worker
}

// with opens the adapters anew, so that nothing of a failed run reaches a warm one.
func with[T any](ctx context.Context, in *Invocation, use func(*parts) (T, error)) (result T, err error) {
	in, saltErr := in.withSalt(ctx)
	source, err := in.source(ctx)
	if err != nil {
		return result, err
	}
	p := &poller.Pipeline{Settings: in.Settings, Log: in.Log, Source: source, SettingsErr: saltErr}
	if p.Stream, err = in.openStream(ctx); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, p.Stream.Close()) }()
	if p.Store, err = in.openStore(ctx); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, p.Store.Close()) }()
	if in.Settings.Stream.Scheme != "file" {
		p.Stream = poller.PinLanes(p.Stream, p.Store, in.Settings.Name)
	} else if _, allocates := source.(*sqlserver.Source); !allocates {
		// A cloud's SDK and SQL Server's driver make so much garbage that this would slow them.
		defer collectEagerly()()
	}
	if in.openOverflow != nil {
		if p.Overflow, err = in.openOverflow(ctx); err != nil {
			return result, err
		}
	}
	worker := &snapshot.Worker{Settings: in.Settings, Source: source, Stream: p.Stream, Store: p.Store, Overflow: p.Overflow}
	coordinator := &snapshot.Coordinator{Settings: in.Settings, Source: source, Workers: worker}
	if in.Settings.ChunkFunction != "" {
		if coordinator.Workers, err = in.fanout(ctx); err != nil {
			return result, err
		}
	}
	p.Snapshots = coordinator
	defer source.Close(ctx)
	return use(&parts{p, coordinator, worker})
}

func (in *Invocation) fanout(ctx context.Context) (snapshot.Fanout, error) {
	if in.Settings.Stream.Scheme == "file" || in.Settings.State.Scheme == "file" {
		return nil, settings.Errorf("the function in ROWFERRY_CHUNK_FUNCTION cannot reach local files: unset it, or set ROWFERRY_STREAM and ROWFERRY_STATE to the cloud's")
	}
	for _, open := range in.host.Fanouts {
		if fanout, err := open(ctx, in.Settings.ChunkFunction); fanout != nil || err != nil {
			return fanout, err
		}
	}
	return nil, settings.Errorf("ROWFERRY_CHUNK_FUNCTION is no function that this binary can call: give a Lambda function's name or ARN, or the URL of an Azure or Cloud Run function")
}
