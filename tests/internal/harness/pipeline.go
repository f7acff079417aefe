// Package harness drives the real binaries as a user does, and reads their streams as a consumer does.
package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/store/dynamodb"
	"github.com/rowferry/rowferry/infra/store/filestore"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// commandLimit ends a command that hangs.
const commandLimit = 2 * time.Minute

// Pipeline is one pipeline's settings, and the folder that its commands run in.
type Pipeline struct {
	T    testing.TB
	Name string
	Dir  string
	// Store is the one that the pipeline uses.
	Store poller.Store
	// AWS is set by OnAWS.
	AWS *testbed.AWS

	variables []string
	records   func() []events.Record
	seen      int
}

// New returns a pipeline with a file stream and a folder store. Settings are NAME=value, without the prefix.
func New(t testing.TB, name, source string, settings ...string) *Pipeline {
	p := &Pipeline{T: t, Name: name, Dir: t.TempDir()}
	p.Store, p.records = filestore.New(filepath.Join(p.Dir, "state")), p.fileRecords
	p.Set("NAME="+name, "SOURCE="+source, "TABLES=public.*", "STREAM=file://"+p.StreamFile(), "STATE=file://"+filepath.Join(p.Dir, "state"))
	return p.Set(settings...)
}

// OnPostgres creates a database on the shared server, runs schema in it, and returns a
// pipeline of its public tables that is not set up yet.
func OnPostgres(t testing.TB, schema string, settings ...string) (*Pipeline, *testbed.Database) {
	t.Helper()
	db := testbed.NewDatabase(t)
	db.Exec(t, schema)
	return New(t, db.Name, db.URL, settings...), db
}

// OnAWS moves the stream to Kinesis and the state to DynamoDB. Both are named like the pipeline.
func (p *Pipeline) OnAWS(options testbed.AWSOptions) *Pipeline {
	p.T.Helper()
	p.AWS = testbed.NewAWS(p.T, options)
	stream := testbed.KinesisStream{Name: p.Name, Shards: 20}
	if options.Kinesalite {
		stream.Shards = 2 // There, each is read on its own.
	}
	testbed.Must(p.T, p.AWS.Kinesis.CreateStream(p.T.Context(), stream))
	testbed.Must(p.T, p.AWS.DynamoDB.CreateTable(p.T.Context(), p.Name))
	p.Store, p.records = dynamodb.New(p.AWS.Config(), p.Name), p.kinesisRecords
	p.variables = append(p.variables, p.AWS.Variables()...)
	return p.Set("STREAM=kinesis://"+p.Name, "STATE=dynamodb://"+p.Name)
}

// Set changes settings, given as NAME=value without the prefix. An empty value unsets one.
func (p *Pipeline) Set(settings ...string) *Pipeline {
	for _, setting := range settings {
		name, value, _ := strings.Cut("ROWFERRY_"+setting, "=")
		p.variables = slices.DeleteFunc(p.variables, func(v string) bool { return strings.HasPrefix(v, name+"=") })
		if value != "" {
			p.variables = append(p.variables, name+"="+value)
		}
	}
	return p
}

// Change is Set for the settings that setup must record.
func (p *Pipeline) Change(settings ...string) *Pipeline {
	p.T.Helper()
	p.Set(settings...).Must("setup")
	return p
}

// Variables are the pipeline's environment, as NAME=value.
func (p *Pipeline) Variables() []string { return slices.Clone(p.variables) }

// StreamFile is the path of the file stream.
func (p *Pipeline) StreamFile() string { return filepath.Join(p.Dir, "events.jsonl") }

// Process is a command that has started.
type Process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

// Outcome is how a command ended. Code is -1 if it was killed.
type Outcome struct {
	// Result is the last that it printed.
	pipeline.Result
	Code           int
	Stdout, Stderr string
}

// Command prepares one, for a test that needs its pipes. The test's end kills it.
func (p *Pipeline) Command(args ...string) *exec.Cmd {
	p.T.Helper()
	binary := testbed.Binary(p.T, "./functions/rowferry")
	ctx, cancel := context.WithTimeout(p.T.Context(), commandLimit)
	p.T.Cleanup(cancel)
	command := exec.CommandContext(ctx, binary, args...)
	command.Dir, command.Env = p.Dir, testbed.Environ(p.variables...)
	return command
}

// Start starts the command. The test's end kills it.
func (p *Pipeline) Start(args ...string) *Process {
	p.T.Helper()
	process := &Process{Cmd: p.Command(args...)}
	process.Stdout, process.Stderr = &process.stdout, &process.stderr
	testbed.Must(p.T, process.Start())
	return process
}

// Finish waits for the command.
func (p *Process) Finish() Outcome {
	_ = p.Wait() // The exit code tells.
	o := Outcome{Code: p.ProcessState.ExitCode(), Stdout: p.stdout.String(), Stderr: p.stderr.String()}
	lines := strings.Split(strings.TrimSpace(o.Stdout), "\n")
	_ = json.Unmarshal([]byte(lines[len(lines)-1]), &o.Result) // Not every command prints one.
	return o
}

// Run runs a command, however it ends.
func (p *Pipeline) Run(args ...string) Outcome {
	p.T.Helper()
	return p.Start(args...).Finish()
}

// Must runs a command that must succeed.
func (p *Pipeline) Must(args ...string) Outcome {
	p.T.Helper()
	o := p.Run(args...)
	if o.Code != 0 {
		p.T.Fatalf("rowferry %v exited with %d:\n%s", args, o.Code, o.Stderr)
	}
	return o
}

// Fails runs a command that must exit with code, and say each of phrases on standard error.
func (p *Pipeline) Fails(code int, command string, phrases ...string) Outcome {
	p.T.Helper()
	o := p.Run(strings.Fields(command)...)
	if o.Code != code {
		p.T.Fatalf("rowferry %s exited with %d, want %d:\n%s%s", command, o.Code, code, o.Stdout, o.Stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(o.Stderr, phrase) {
			p.T.Fatalf("rowferry %s did not say %q:\n%s", command, phrase, o.Stderr)
		}
	}
	return o
}

// Warns reports whether a warning has this phrase.
func (o Outcome) Warns(phrase string) bool {
	return slices.ContainsFunc(o.Warnings, func(warning string) bool { return strings.Contains(warning, phrase) })
}

// Drain polls until the pipeline has caught up. The outcome has the events and warnings of all those polls.
func (p *Pipeline) Drain() Outcome {
	p.T.Helper()
	var earlier Outcome
	Eventually(p.T, "the pipeline catches up", func() bool {
		o := p.Must("poll")
		o.Events, o.Warnings = o.Events+earlier.Events, append(earlier.Warnings, o.Warnings...)
		earlier = o
		return o.CaughtUp
	})
	return earlier
}

// Ready sets the pipeline up and takes its first snapshots. Next then returns only what follows.
func (p *Pipeline) Ready() *Pipeline {
	p.T.Helper()
	p.Must("setup")
	p.Next()
	return p
}

// Next drains the pipeline, and returns the records that arrived since its last call.
func (p *Pipeline) Next() []Record {
	p.T.Helper()
	p.Drain()
	records := p.Records()
	fresh := records[p.seen:]
	p.seen = len(records)
	return fresh
}

// State returns the pipeline's item in the store, or nil.
func (p *Pipeline) State() (state map[string]any) {
	p.T.Helper()
	item, err := p.Store.Get(p.T.Context(), p.Name)
	if errors.Is(err, poller.ErrNotFound) {
		return nil
	}
	testbed.Must(p.T, err)
	testbed.Must(p.T, json.Unmarshal(item.Value, &state))
	return state
}

// EditState changes the pipeline's item in the store.
func (p *Pipeline) EditState(edit func(state map[string]any)) {
	p.T.Helper()
	testbed.Must(p.T, poller.Swap(p.T.Context(), p.Store, p.Name, func(state *map[string]any) error {
		if *state != nil {
			edit(*state)
		}
		return nil
	}))
}

// ExpireLease spares a test the wait for a killed run's lease.
func (p *Pipeline) ExpireLease() {
	p.T.Helper()
	p.EditState(func(state map[string]any) {
		if lease, held := state["lease"].(map[string]any); held {
			lease["expires"] = time.Time{}
		}
		delete(state, "waiter")
	})
}

// DeleteState removes the pipeline's item from the store.
func (p *Pipeline) DeleteState() {
	p.T.Helper()
	item, err := p.Store.Get(p.T.Context(), p.Name)
	testbed.Must(p.T, err)
	testbed.Must(p.T, p.Store.Delete(p.T.Context(), p.Name, item.Version))
}

// Eventually waits, for long enough on a busy machine, until a condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Since(began) > commandLimit {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
