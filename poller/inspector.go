package poller

import (
	"context"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// Inspector reports on a source. It needs no lease and no Start, and changes nothing.
type Inspector interface {
	// Measure is cheap enough for every run. Its checkpoint has a position.
	Measure(ctx context.Context, saved state.Checkpoint) (Backlog, error)
	// Diagnose returns all that is wrong with the source, not only the first thing. Its
	// checkpoint has no position before setup. It fails only if it cannot ask.
	Diagnose(ctx context.Context, saved state.Checkpoint) ([]Finding, error)
	// CheckEvents returns the tables that the settings name. If a setting cannot be applied to one, it fails, and returns those before it.
	CheckEvents(ctx context.Context, saved state.Checkpoint) ([]Table, error)
}

// Backlog is what a source holds for a pipeline.
type Backlog struct {
	// Owner is as from Provisioner.Owner, by a source whose log can be dropped. The sizes are zero unless it is Described.
	Owner Owner
	// Retained is the size of the log that the database keeps only for this pipeline, which DropLog frees.
	Retained int64
	// Unread is the size of the log after the checkpoint, or zero if the source cannot tell.
	Unread int64
	// Room is how much more the database keeps before it discards the log by itself, or zero if it never does.
	Room int64
	// Cleanup is the time until the database deletes unread changes by their age, or nil if it does not.
	Cleanup *time.Duration
	// Retention is that age.
	Retention time.Duration
}

// Finding is something that `doctor` reports.
type Finding struct {
	// Check names the kind of finding, for good, as in "slot-missing".
	Check string `json:"check"`
	// Fault means that the pipeline cannot work, or loses or harms something. Otherwise it is advice.
	Fault   bool   `json:"fault"`
	Problem string `json:"problem"`
	// Fix says what to do. Where there is SQL or a command for it, they follow, to be run in this order.
	Fix      string   `json:"cure"`
	SQL      []string `json:"sql,omitempty"`
	Commands []string `json:"commands,omitempty"`
}
