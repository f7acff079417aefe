package poller

import (
	"fmt"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// GapError says that the log no longer holds every change after the checkpoint.
type GapError struct {
	Reason string
	// Tables holds the IDs of the tables concerned. It is empty if the whole log is.
	Tables []string
	// Replaced says that each of those has only given its name to another table, which is then a new one.
	Replaced bool
	// Elsewhere says that this may only be the wrong database, so that the gap is not remembered.
	Elsewhere bool
	// NeedsPerson says that recovering unattended could follow the wrong server from then on.
	NeedsPerson bool
}

func (e *GapError) Error() string {
	next := ". Run"
	if e.NeedsPerson {
		next = ". If ROWFERRY_SOURCE leads to the wrong database, correct it, and nothing is lost. Otherwise run"
	}
	return "changes may be missing: " + e.Reason + next + " `rowferry recover` to go on from now with new snapshots, or `rowferry recover --no-snapshot` to accept the loss"
}

// Finding is the gap as doctor reports it.
func (e *GapError) Finding() Finding {
	return Finding{
		Check: "gap", Fault: true, Problem: "changes may be missing: " + e.Reason,
		Fix: "Go on from now with new snapshots, or add --no-snapshot to accept the loss.", Commands: []string{"rowferry recover"},
	}
}

// ErrNotSetUp says that there is nothing to poll.
var ErrNotSetUp = state.ErrNotSetUp

// StalledError says that a run used its whole budget without getting anywhere.
type StalledError struct {
	// Reason ends with the fix.
	Reason string
	// NeedsTime says that the source was at work, so that a longer run would get further.
	NeedsTime bool
}

func (e *StalledError) Error() string { return "this run made no progress: " + e.Reason }

// EventError says that one event cannot be published.
type EventError struct {
	Position string
	Err      error
}

func (e *EventError) Error() string {
	return fmt.Sprintf("%v. If this one event is at fault and can never be published, `rowferry skip %s` leaves it out", e.Err, e.Position)
}

func (e *EventError) Unwrap() error { return e.Err }

// TooLargeError is Publish's answer to a message that its stream would refuse.
type TooLargeError struct {
	Bytes, Limit int
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the event has %d bytes, and the stream takes at most %d", e.Bytes, e.Limit)
}
