package snapshot

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// Action is what a person asks of a table's snapshot.
type Action string

// The actions.
const (
	Start  Action = "start"
	Pause  Action = "pause"
	Resume Action = "resume"
	Cancel Action = "cancel"
)

const (
	maxConditionBytes = 8 << 10
	saltFix           = "set ROWFERRY_COLUMN_MASK_SALT, with which the state's copy is encrypted, and run `rowferry setup`"
)

// Request is an action on some tables.
type Request struct {
	Action Action
	// Tables are written as in TABLES.
	Tables []string
	// Where is an SQL condition that limits a snapshot which is started.
	Where string
}

// Submit checks a request and saves it, and returns the names of its tables. hiddenColumns names
// those of the pipeline's columns that a rule hides.
func (c *Coordinator) Submit(ctx context.Context, request Request, hiddenColumns func(state.Checkpoint) ([]string, error)) ([]string, error) {
	request.Where = strings.TrimSpace(request.Where)
	var list settings.TableList
	if err := request.check(&list); err != nil {
		return nil, err
	}
	client := statestore.New(c.Store, c.Settings.Name)
	current, err := client.Load(ctx)
	if err != nil {
		return nil, err
	}
	if err := current.CheckSettings(c.Settings); err != nil {
		return nil, err
	}
	tables, err := c.pick(&current, list)
	if err != nil {
		return nil, err
	}
	cipher, secret := state.NewCipher(c.Settings), false
	if request.Where != "" && c.Settings.HasRules() {
		hidden, err := hiddenColumns(current.Checkpoint)
		if err != nil {
			return nil, err
		}
		if secret = state.Mentions(request.Where, hidden); secret && !cipher.Enabled() {
			return nil, settings.Errorf("the condition names a hidden column, and the state would hold it: choose the rows by another column, or %s", saltFix)
		}
	}
	var names []string
	for _, table := range tables {
		names = append(names, table.String())
	}
	if request.Action == Start {
		if err := c.Source.CheckSnapshot(ctx, current.Checkpoint, tables, request.Where); err != nil {
			return nil, err
		}
	}
	_, err = client.Update(ctx, func(s *state.State) error {
		if err := request.apply(s, tables, cipher); err != nil {
			return err
		}
		if secret {
			for i := len(s.Snapshots) - len(tables); i < len(s.Snapshots); i++ {
				cipher.EncryptWhere(&s.Snapshots[i])
			}
		}
		return nil
	})
	return names, err
}

func (r Request) check(list *settings.TableList) error {
	if err := list.Decode(strings.Join(r.Tables, ",")); err != nil {
		return settings.Errorf("%v", err)
	}
	switch {
	case !slices.Contains([]Action{Start, Pause, Resume, Cancel}, r.Action):
		return settings.Errorf("a snapshot's action is start, pause, resume or cancel")
	case list.Empty():
		return settings.Errorf("name the table to snapshot, such as public.orders")
	case r.Where != "" && r.Action != Start:
		return settings.Errorf("a condition belongs to the start of a snapshot, not to %s", r.Action)
	case len(r.Where) > maxConditionBytes:
		return settings.Errorf("the condition is longer than %d bytes: put the keys in a table, and select from that", maxConditionBytes)
	}
	return nil
}

func (c *Coordinator) pick(current *state.State, list settings.TableList) ([]state.Table, error) {
	if err := current.RequireSetUp(c.Settings.Name); err != nil {
		return nil, err
	}
	tables, unmatched, err := state.Select(current.Present(), list)
	if len(unmatched) == 0 {
		return tables, err
	}
	var captured []string
	for _, table := range current.Present() {
		captured = append(captured, table.String())
	}
	return nil, settings.Errorf("%s is not a captured table: add it to ROWFERRY_TABLES and run `rowferry setup`, or choose from %s", unmatched[0], wording.ListSome(captured))
}

func (r Request) apply(s *state.State, tables []state.Table, cipher state.Cipher) error {
	captured, chosen := state.ByID(s.Tables), state.ByID(tables)
	var ids, names []string
	for _, table := range tables {
		if _, found := captured[table.ID]; !found {
			return fmt.Errorf("%s is no longer captured: run `rowferry setup`", table)
		}
		ids, names = append(ids, table.ID), append(names, table.String())
	}
	isChosen := func(snapshot state.Snapshot) bool { return chosen[snapshot.Table].ID != "" }
	if r.Action != Start && !slices.ContainsFunc(s.Snapshots, isChosen) {
		return fmt.Errorf("%s has no unfinished snapshot to %s", wording.ListSome(names), r.Action)
	}
	for i := range s.Snapshots {
		snapshot := &s.Snapshots[i]
		where, _ := cipher.Where(snapshot) // One that cannot be read is another.
		switch {
		case !isChosen(*snapshot):
		case r.Action == Start && r.Where != "" && r.Where != where:
			return fmt.Errorf("%s has an unfinished snapshot of other rows: let it finish, or run `rowferry snapshot --cancel` for it", chosen[snapshot.Table])
		case r.Action == Pause:
			snapshot.Paused = true
		case r.Action == Resume:
			snapshot.Paused, snapshot.Failed, snapshot.Failures, snapshot.Error, snapshot.RetryAt = false, false, 0, "", time.Time{}
		}
	}
	if r.Action == Start {
		s.RequestSnapshots(ids, r.Where)
	}
	if r.Action == Cancel {
		s.Snapshots = slices.DeleteFunc(s.Snapshots, isChosen)
	}
	return nil
}
