// Package handler is the four functions that each cloud's binary is deployed as: their payloads, and what those that speak HTTP share.
package handler

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"strings"

	"github.com/rowferry/rowferry/functions/internal/cli"
	"github.com/rowferry/rowferry/functions/internal/connect"
	"github.com/rowferry/rowferry/functions/internal/host"
	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/shared/telemetry"
)

var functions = []string{"poll", "snapshot", "chunk", "admin"}

// Functions are one cloud's.
type Functions struct {
	Host *host.Host
	// Metrics makes the line that each poll writes to standard output, however it ends.
	Metrics func(pipeline string, sample telemetry.Sample) []byte
}

// New returns functions that reach every kind of database, and no cloud yet.
func New(metrics func(pipeline string, sample telemetry.Sample) []byte) Functions {
	f := Functions{host.New(), metrics}
	connect.Add(f.Host)
	return f
}

// Invoke runs one of the functions, and returns its answer as JSON. No payload can carry a setting.
func (f Functions) Invoke(ctx context.Context, function string, payload []byte) (_ []byte, err error) {
	var answer any
	// The settings may be unreadable, and that failure needs its pipeline's name too.
	name := cmp.Or(os.Getenv(settings.Prefix+"NAME"), "rowferry")
	if function == "poll" {
		defer func() {
			if result, ended := answer.(pipeline.Result); ended || err != nil { // A panic is no run that ended.
				_, _ = os.Stdout.Write(f.Metrics(name, invocation.Measure(result, err)))
			}
		}()
	}
	in, err := invocation.New(f.Host, nil)
	if err != nil {
		telemetry.NewLogger("error", "auto").Error("failed", "pipeline", name, "function", function, "error", err)
		return nil, err
	}
	switch function {
	case "poll":
		answer, err = in.Poll(ctx)
	case "snapshot":
		answer, err = snapshotFunction(ctx, in, payload)
	case "chunk":
		answer, err = in.Chunk(ctx, payload)
	case "admin":
		answer, err = adminFunction(ctx, f.Host, payload)
	default:
		err = settings.Errorf("there is no function %q: name one of %s as the handler", function, strings.Join(functions, ", "))
	}
	log := in.Log.With("function", function)
	if result, ok := answer.(pipeline.Result); ok {
		log = log.With("events", result.Events, "caught_up", result.CaughtUp, "position", result.Position, "skipped", result.Skipped, "duration_ms", result.DurationMs)
	}
	if err != nil {
		log.Error("failed", "error", err)
		return nil, err
	}
	log.Info("done")
	return json.Marshal(answer)
}

func snapshotFunction(ctx context.Context, in *invocation.Invocation, payload []byte) (pipeline.Result, error) {
	request := struct {
		Table, Where string
		Action       snapshot.Action
	}{Action: snapshot.Start}
	if err := decodePayload(payload, &request, `{"table": "public.orders"}, with an optional "where" or "action"`); err != nil {
		return pipeline.Result{}, err
	}
	return in.Snapshot(ctx, snapshot.Request{Action: request.Action, Tables: []string{request.Table}, Where: request.Where}, false)
}

func adminFunction(ctx context.Context, h *host.Host, payload []byte) (any, error) {
	var request struct {
		Command string
		Args    []string
	}
	if err := decodePayload(payload, &request, `{"command": "setup", "args": []}`); err != nil {
		return nil, err
	}
	return cli.Admin(ctx, h, request.Command, request.Args)
}

func decodePayload(payload []byte, request any, example string) error {
	if !json.Valid(payload) {
		return settings.Errorf("the payload is not one JSON object: send %s", example)
	}
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return settings.Errorf("the payload cannot be read (%v): send %s", err, example)
	}
	return nil
}
