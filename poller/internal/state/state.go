// Package state is the one item that a pipeline keeps in its store. Lease, checkpoint and
// snapshot progress share it, so that one compare-and-swap fences them all.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/shared/settings"
)

// Format rises with every change that an older release would misread or drop.
const Format = 1

// State is the item. Its JSON is a stored format.
type State struct {
	Format int `json:"format"`
	// Writes holds the tokens of the latest writes, by which a writer whose reply was lost finds its own.
	Writes []string `json:"writes,omitempty"`

	Lease *Lease `json:"lease,omitempty"`
	// Waiter asks the holder to give the lease up.
	Waiter *Lease `json:"waiter,omitempty"`

	Checkpoint
	// Epoch is the highest one used. It outlives a checkpoint that recovery discards.
	Epoch uint64 `json:"epoch,omitempty"`
	// Creating is saved before a log is made, so that the next setup does not take it for someone else's.
	Creating bool `json:"creating,omitempty"`
	// Adopted says that the log was made by something else, and that teardown leaves it.
	Adopted bool `json:"adopted,omitempty"`
	// Gap stays until it is recovered from, because its signs at the source may not.
	Gap *Gap `json:"gap,omitempty"`
	// Unverified holds the IDs of the tables whose snapshots may have been lost with an earlier state.
	Unverified []string  `json:"unverified,omitempty"`
	Heartbeat  time.Time `json:"heartbeat,omitzero"`
	Paused     bool      `json:"paused,omitempty"`
	Skips      []Skip    `json:"skips,omitempty"`
	Activity   Activity  `json:"activity,omitzero"`

	Snapshots []Snapshot `json:"snapshots,omitempty"`
	Window    *Window    `json:"window,omitempty"`
	// Windows counts those opened so far.
	Windows uint64 `json:"windows,omitempty"`
}

// Lease admits one run until it expires.
type Lease struct {
	Holder  string    `json:"holder"`
	Expires time.Time `json:"expires"`
	// Renewed is by its holder's clock, and shows when that was wrong.
	Renewed time.Time `json:"renewed,omitzero"`
}

// MostSkew is how far ahead another run's clock may be, before the times that it stored are not believed.
const MostSkew = time.Minute

// NewLease returns one that lasts from now.
func NewLease(holder string, now time.Time, length time.Duration) *Lease {
	return &Lease{Holder: holder, Expires: now.Add(length).UTC(), Renewed: now.UTC()}
}

// Gap is a loss of changes from the log: of these tables, or of all if there are none.
type Gap struct {
	Reason string   `json:"reason"`
	Tables []string `json:"tables,omitempty"`
}

// Checkpoint says where a source resumes, and what that place belongs to.
type Checkpoint struct {
	// Position is exclusive: every change below it is published. It is empty before setup.
	Position string  `json:"position,omitempty"`
	Tables   []Table `json:"tables,omitempty"`
	// Source is the source's own: which server, database and log.
	Source json.RawMessage `json:"source,omitempty"`
}

// Table is a captured table, under the name that it had when its capture was last set up.
type Table struct {
	// ID survives a rename.
	ID string `json:"id"`
	settings.TableName
	// Binding changes if the table leaves the log and returns.
	Binding string `json:"binding,omitempty"`
	// Barrier is set until the log has reached the start of its capture, and the transactions that were open then have ended.
	Barrier string `json:"barrier,omitempty"`
}

// Table finds a captured table.
func (c *Checkpoint) Table(id string) (Table, bool) {
	i := slices.IndexFunc(c.Tables, func(t Table) bool { return t.ID == id })
	if i < 0 {
		return Table{}, false
	}
	return c.Tables[i], true
}

// Select returns the tables that a list names, in their own order, and the list's entries that name none.
func Select(tables []Table, list settings.TableList) (chosen []Table, unmatched []string, _ error) {
	names := make([]settings.TableName, len(tables))
	for i, table := range tables {
		names[i] = table.TableName
	}
	selection, err := list.Select(names)
	for _, table := range tables {
		if _, named := selection.Tables[table.TableName]; named {
			chosen = append(chosen, table)
		}
	}
	return chosen, selection.Unmatched, err
}

// Live reports whether the lease is someone's at this time. One from the future is not:
// a dead run would block the pipeline for as long as its clock was wrong.
func (l *Lease) Live(now time.Time) bool {
	return l != nil && now.Before(l.Expires) && l.Renewed.Before(now.Add(MostSkew))
}

// HeldBy reports whether holder took the lease last, even if it has expired.
func (l *Lease) HeldBy(holder string) bool { return l != nil && l.Holder == holder }

// Blank reports whether the item holds nothing of a pipeline.
func (s *State) Blank() bool { return s.Position == "" && !s.Creating }

// ErrNotSetUp is poller.ErrNotSetUp.
var ErrNotSetUp = errors.New("the pipeline is not set up")

// RequireSetUp fails unless the pipeline of this name has a checkpoint.
func (s *State) RequireSetUp(pipeline string) error {
	if s.Position != "" {
		return nil
	}
	return fmt.Errorf("%w: the state store has no %q. Run `rowferry setup`, or check ROWFERRY_NAME and ROWFERRY_STATE. If the state was lost, run `rowferry poll`", ErrNotSetUp, pipeline)
}

// Parse reads a stored item. Nil is an absent one.
func Parse(item []byte) (State, error) {
	s := State{Format: Format}
	if item == nil {
		return s, nil
	}
	s.Format = 0
	// A newer format may fail to fit, but its number is still read.
	err := json.Unmarshal(item, &s)
	if s.Format > Format {
		return State{}, fmt.Errorf("the pipeline's state has format %d, and this release of rowferry reads up to %d: upgrade rowferry", s.Format, Format)
	}
	if err == nil && s.Format < 1 {
		err = errors.New("it has no format number")
	}
	if err != nil {
		return State{}, fmt.Errorf("the pipeline's item in the state store is damaged, or is not rowferry's (%w): restore it, or delete it to resume from the source's log", err)
	}
	return s, nil
}
