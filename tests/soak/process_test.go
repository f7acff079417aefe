//go:build linux

package soak

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rowferry/rowferry/tests/internal/testbed"
	"github.com/rowferry/rowferry/tests/soak/checker"
)

// The ways in which a run leaves a request behind, which may then land late.
const (
	byFreezing = "a frozen process"
	byTimeout  = "a request that outlived its timeout"
	byStalling = "a process that stalled past its lease"
	byClock    = "a lease or a window that a wrong clock cut short"
)

// clockTolerance is the skew that a lease of one second, renewed at a third, leaves room for.
const clockTolerance = 400 * time.Millisecond

// process is a run. Its fields belong to the fleet's lock until done is closed.
type process struct {
	checker.Run
	command *exec.Cmd
	clock   time.Duration
	done    chan struct{}
	// paused is the time that does not count against its budget.
	paused time.Duration
}

// fleet is all the processes of one pipeline.
type fleet struct {
	binary, dir string
	variables   []string

	mu    sync.Mutex
	live  []*process
	ended []checker.Run
	count int
	// clock is the skew of those that start now.
	clock   time.Duration
	running sync.WaitGroup
}

func (f *fleet) export(variables ...string) { f.variables = append(f.variables, variables...) }

// set takes settings as NAME=value, without the prefix. It must not be called while runs start.
func (f *fleet) set(settings ...string) {
	for _, setting := range settings {
		f.export("ROWFERRY_" + setting)
	}
}

// start runs a command. It is killed if it hangs, if ctx ends, or if this process dies.
func (f *fleet) start(ctx context.Context, budget time.Duration, args ...string) *process {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.count++
	ctx, cancel := context.WithTimeout(ctx, budget+2*callLimit)
	p := &process{
		Run:     checker.Run{Name: fmt.Sprint("run-", f.count), Command: args[0], Budget: budget},
		command: exec.CommandContext(ctx, f.binary, args...), clock: f.clock, done: make(chan struct{}),
	}
	var stdout, stderr bytes.Buffer
	p.command.Dir, p.command.Stdout, p.command.Stderr = f.dir, &stdout, &stderr
	p.command.Env = append(testbed.Environ(f.variables...), "ROWFERRY_BUDGET="+budget.String(), "SOAK_RUN="+p.Name, "SOAK_SKEW="+p.clock.String())
	p.command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	began, err := time.Now(), p.command.Start()
	if err != nil {
		cancel()
		p.Code, p.Stderr = -1, err.Error()
		f.ended = append(f.ended, p.Run)
		close(p.done)
		return p
	}
	p.PID = p.command.Process.Pid
	for _, other := range f.live {
		skew := (other.clock - p.clock).Abs()
		p.Skew, other.Skew = max(p.Skew, skew), max(other.Skew, skew)
	}
	f.live = append(f.live, p)
	f.running.Go(func() {
		defer cancel()
		defer close(p.done)
		_ = p.command.Wait() // The exit code tells.
		f.mu.Lock()
		defer f.mu.Unlock()
		p.Code, p.Stdout, p.Stderr, p.Took = p.command.ProcessState.ExitCode(), stdout.String(), stderr.String(), time.Since(began)-p.paused
		p.Killed = p.Code < 0
		switch {
		case p.Abandoned != "":
		case max(p.Skew, p.clock.Abs()) > clockTolerance:
			p.Abandoned = byClock
		case p.LostLease():
			p.Abandoned = byStalling
		}
		f.live, f.ended = slices.DeleteFunc(f.live, func(other *process) bool { return other == p }), append(f.ended, p.Run)
	})
	return p
}

func (p *process) wait() checker.Run {
	<-p.done
	return p.Run
}

func (p *process) alive() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// eachLive visits the processes under the lock.
func (f *fleet) eachLive(visit func(*process)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, p := range f.live {
		visit(p)
	}
}

func (f *fleet) locked(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

// measure reads its peak from /proc, since the one that wait reports includes its parent's.
func (p *process) measure() {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID))
	if _, rest, found := bytes.Cut(status, []byte("VmHWM:")); found {
		var kiB int64
		_, _ = fmt.Sscan(string(rest), &kiB)
		p.PeakBytes = max(p.PeakBytes, kiB<<10)
	}
}
