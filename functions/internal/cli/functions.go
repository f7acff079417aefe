package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/shared/telemetry"
)

// functions are the four that each cloud's binary is deployed as.
var functions = []string{"poll", "snapshot", "chunk", "admin"}

// Functions are one cloud's.
type Functions struct {
	Host *invocation.Host
	// Metrics makes the line that each poll writes to standard output, however it ends.
	Metrics func(pipeline string, sample telemetry.Sample) []byte
}

// Invoke runs one of the functions, and returns its answer as JSON. No payload can carry a setting.
func (f Functions) Invoke(ctx context.Context, function string, payload []byte) (_ []byte, err error) {
	var answer any
	// The settings may be unreadable, and that failure needs its pipeline's name too.
	pipeline := cmp.Or(os.Getenv(settings.Prefix+"NAME"), "rowferry")
	if function == "poll" {
		defer func() {
			if result, ended := answer.(poller.Result); ended || err != nil { // A panic is no run that ended.
				_, _ = os.Stdout.Write(f.Metrics(pipeline, invocation.Measure(result, err)))
			}
		}()
	}
	in, err := f.Host.New()
	if err != nil {
		telemetry.NewLogger("error", "auto").Error("failed", "pipeline", pipeline, "function", function, "error", err)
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
	if result, ok := answer.(poller.Result); ok {
		log = log.With("events", result.Events, "caught_up", result.CaughtUp, "position", result.Position, "skipped", result.Skipped, "duration_ms", result.DurationMs)
	}
	if err != nil {
		log.Error("failed", "error", err)
		return nil, err
	}
	log.Info("done")
	return json.Marshal(answer)
}

func snapshotFunction(ctx context.Context, in *invocation.Invocation, payload []byte) (poller.Result, error) {
	request := struct {
		Table, Where string
		Action       snapshot.Action
	}{Action: snapshot.Start}
	if err := decodePayload(payload, &request, `{"table": "public.orders"}, with an optional "where" or "action"`); err != nil {
		return poller.Result{}, err
	}
	return runSnapshot(ctx, in, snapshot.Request{Action: request.Action, Tables: []string{request.Table}, Where: request.Where}, false)
}

func adminFunction(ctx context.Context, host *invocation.Host, payload []byte) (answer any, _ error) {
	var request struct {
		Command string
		Args    []string
	}
	if err := decodePayload(payload, &request, `{"command": "setup", "args": []}`); err != nil {
		return nil, err
	}
	a := &app{host: host, inFunction: true, report: func(result any) { answer = result }}
	commands := append(a.shortCommands(), a.operatingCommands()...)
	var names []string
	for _, command := range commands {
		names = append(names, command.Name())
	}
	if !slices.Contains(names, request.Command) {
		return nil, settings.Errorf("the admin function's command must be one of: %s", strings.Join(names, ", "))
	}
	var help strings.Builder
	root := a.root(commands...)
	root.SetOut(&help)
	root.SetErr(io.Discard)
	root.SetArgs(append([]string{request.Command}, request.Args...))
	err := root.ExecuteContext(ctx)
	if help.Len() > 0 {
		answer = map[string]string{"help": help.String()}
	}
	return answer, err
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
