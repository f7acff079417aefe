// Package rig is what the demo and the benchmarks run on: a private Postgres, the command, and a folder.
package rig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// Rig is all removed when its program ends.
type Rig struct {
	Server *testbed.Postgres
	Dir    string
	binary string
}

// Main runs a program on a new rig, and exits.
func Main(options testbed.PostgresOptions, program func(context.Context, *Rig) error) {
	MainWithoutServer(func(ctx context.Context, r *Rig) (err error) {
		fmt.Println("Starting a private Postgres...")
		if r.Server, err = testbed.StartPostgres(ctx, options); err != nil {
			return err
		}
		defer r.Server.Stop()
		return program(ctx, r)
	})
}

// MainWithoutServer is Main for a program that brings its own database.
func MainWithoutServer(program func(context.Context, *Rig) error) {
	if err := run(program); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(program func(context.Context, *Rig) error) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // A closed standard output must not skip the clean-up.
	r := &Rig{}
	if r.Dir, err = os.MkdirTemp("", "rowferry-"); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.Dir) }()
	fmt.Println("Building rowferry...")
	r.binary = filepath.Join(r.Dir, "rowferry")
	if err := testbed.Build(ctx, "./functions/rowferry", r.binary); err != nil {
		return err
	}
	return program(ctx, r)
}

// Command prepares rowferry, in the rig's folder, with these variables.
func (r *Rig) Command(ctx context.Context, variables []string, args ...string) *exec.Cmd {
	command := exec.CommandContext(ctx, r.binary, args...)
	command.Dir, command.Env = r.Dir, testbed.Environ(variables...)
	return command
}

// Output runs a command that must succeed.
func Output(command *exec.Cmd) ([]byte, error) {
	var log bytes.Buffer
	command.Stderr = &log
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%s %s: %w\n%s", filepath.Base(command.Path), command.Args[1], err, &log)
	}
	return output, nil
}
