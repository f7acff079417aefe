// Package poller is rowferry's loop: take the lease, read, publish, checkpoint, release the
// source's log, and stop in time. It knows no database and no cloud, only the Source,
// Stream and Store that it is given.
package poller

import (
	"context"
	"log/slog"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// Pipeline is one source, stream and store. It serves one invocation at a time.
type Pipeline struct {
	Settings *settings.Settings
	Log      *slog.Logger
	Source   Source
	Stream   Stream
	Store    Store
	// Overflow is nil if an event that is too large for the stream fails the run.
	Overflow  Overflow
	Snapshots Snapshotter
	// SettingsErr says that a secret among the settings could not be fetched. No change is then read.
	SettingsErr error
}

// Source is a database's log of changes. One goroutine uses it at a time.
// It connects when it needs to, and can be used again after Close.
type Source interface {
	Provisioner
	Inspector
	// Start makes the next Read continue from a checkpoint.
	Start(run *Run, from state.Checkpoint) error
	// Read makes one bounded read and publishes it. It reports whether that reached what
	// was the end of the log when it began. It returns a *GapError, before it moves the
	// position, if changes are missing. If ctx ends, it returns the cause.
	Read(ctx context.Context) (caughtUp bool, err error)
	// Heartbeat publishes one at the current position.
	Heartbeat(ctx context.Context) error
	// Release lets the database discard its log below a position that is saved.
	Release(ctx context.Context, position string) error
	// Close leaves no connection and nothing temporary behind.
	Close(ctx context.Context)
}

// Finisher is a Source that has a last word for the checkpoint.
type Finisher interface {
	// Finish is called once nothing more will be published, before the checkpoint is saved.
	// If it fails, that may lie before some of what was published.
	Finish(ctx context.Context) error
}

// Provisioner makes and removes what a Source needs in its database. Checkpoints that it
// is given have no position if there is no log yet.
type Provisioner interface {
	// Find looks for an idle log to resume from without a checkpoint, and changes nothing.
	// It returns nil if there is none.
	Find(ctx context.Context, epoch string) (*Found, error)
	// Owner says whose log bears the pipeline's name in the database, and changes nothing.
	Owner(ctx context.Context, saved state.Checkpoint) (Owner, error)
	// Mark leaves a mark with the log, where the database has a place for one. It returns a
	// *MarkDeniedError if the user lacks the right.
	Mark(ctx context.Context, mark Mark) error
	// Check fails if Setup could not succeed, and changes nothing. It shows fits a checkpoint of about the size of Setup's.
	Check(ctx context.Context, out *Output, saved state.Checkpoint, fits func(state.Checkpoint) error) error
	// Setup captures the tables that the settings name. A new log gets this epoch.
	Setup(ctx context.Context, saved state.Checkpoint, epoch string) (state.Checkpoint, error)
	// Undo removes what the last Setup added to the database, however far that got. It does nothing after Close.
	Undo(ctx context.Context) error
	// Script returns the SQL with which a DBA prepares the database for Setup.
	Script(ctx context.Context) (string, error)
	// DropLog discards the changes that the database holds for this pipeline. If it is
	// recovering, Setup follows at once. Otherwise the database must hold nothing more until then.
	DropLog(ctx context.Context, recovering bool) error
	// Teardown removes what Setup made, and warns of what it leaves. Unless ownsLog is
	// set, it drops the log only if there is no checkpoint and the log bears rowferry's mark.
	Teardown(ctx context.Context, out *Output, saved state.Checkpoint, ownsLog bool) error
}

// Found is a log that exists without a checkpoint.
type Found struct {
	state.Checkpoint
	// Ours is set if rowferry made the log, so that the state must have been lost.
	Ours bool
}

// Snapshotter works on the pending snapshots while the log is paused.
type Snapshotter interface {
	// Turn runs at most one window, and reports whether it did. Requests in flight may
	// outlive ctx by a moment.
	Turn(ctx context.Context, run *Run) (worked bool, err error)
}

// Output is where events, their shapes and warnings go.
type Output struct {
	Publisher *Publisher
	Store     Store
	Overflow  Overflow
	// Warn reports something that a person should look at. It may be called again with the same text.
	Warn func(message string)
	// Skips reports whether a person has had the event at a position left out. It is nil if none is.
	Skips func(position []byte) bool
	// Compiled, unless it is nil, is shown each table that is made ready for encoding.
	Compiled func(Table)
}

// Table is a table's columns before any rule, with every name that a setting may know them by.
type Table struct {
	// Names has its present name first.
	Names   []settings.TableName
	Columns []Column
}

// Column is one of a Table.
type Column struct {
	Name string
	// Number stays through a rename, or is zero.
	Number int
	// Qualified has its schema.table.column first, and then any former ones.
	Qualified []string
}
