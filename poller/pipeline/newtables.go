package pipeline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// A table that waits is tried again after half of the time that it has waited, or after longestWait.
const longestWait = time.Hour

// SetUpNewTables is what a poll does by itself, for one that lacks the rights. It goes by the recorded settings.
func (p *Pipeline) SetUpNewTables(ctx context.Context) (Result, error) {
	return p.administer(ctx, func(ctx context.Context, r *Run) error {
		current := r.State()
		if err := errors.Join(current.RequireSetUp(p.Settings.Name), r.admit(ctx, false)); err != nil {
			return err
		}
		defer r.warnOfWaitingTables()
		if gap := r.knownGap(); gap != nil && !r.replaces(gap) {
			return gap
		} else if gap == nil && (!r.takesOn() || len(current.Waiting) == 0) {
			return nil
		}
		return r.takeOn(ctx)
	})
}

// takesOn comes after admit.
func (r *Run) takesOn() bool {
	_, follows := r.pipeline.Source.(poller.Follower)
	return follows && r.pipeline.Settings.NewTables == "capture"
}

// replaces reports whether a gap is only new tables under old names, whose snapshots put consumers right.
// Nothing shows which column of a copy is the one that a rule hid.
func (r *Run) replaces(gap *poller.GapError) bool {
	current := r.State()
	hidden := current.Hidden()
	return gap.Replaced && r.takesOn() && r.pipeline.Settings.Snapshot == "initial" &&
		!slices.ContainsFunc(gap.Tables, func(id string) bool { return len(hidden[id]) > 0 })
}

// noteNewTables saves the tables that the last Read found in need of a setup, and reports whether it is time to try one.
func (r *Run) noteNewTables(ctx context.Context) (due bool, err error) {
	before := r.State().Waiting
	var names []settings.TableName
	if r.takesOn() {
		names = r.pipeline.Source.(poller.Follower).NeedSetup()
	}
	known := map[settings.TableName]state.Waiting{}
	for _, table := range before {
		known[table.TableName] = table
	}
	var waiting []state.Waiting
	for _, name := range names {
		table, found := known[name]
		if !found {
			table = state.Waiting{TableName: name, Reason: "it is yet to be tried", Since: time.Now().UTC()}
		}
		waiting = append(waiting, table)
		due = due || time.Since(table.Tried).Abs() > min(table.Tried.Sub(table.Since)/2, longestWait)
	}
	if !slices.Equal(before, waiting) {
		_, err = r.Update(ctx, func(s *state.State) error {
			s.Waiting = waiting
			return nil
		})
	}
	return due && !r.triedNewTables && !r.pipeline.AskedAdmin, err
}

// takeOn sets up those of the waiting tables that it can, and notes why it cannot the others.
// It fails only if the state cannot be saved, or a known gap remains.
func (r *Run) takeOn(ctx context.Context) error {
	p, before, gap := r.pipeline, r.State(), r.knownGap()
	r.triedNewTables = true
	closeCtx, cancel := cleanupContext(ctx, storeTimeout)
	defer cancel()
	p.Source.Close(closeCtx)

	v := newVetting(r, &before, gap)
	defer func() { p.Settings.TablesExclude = v.excluded }()
	err := v.run(ctx)
	if err == nil && (gap != nil || len(v.fit) > 0) {
		err = r.setUpVetted(ctx, v, gap)
	}
	if gap != nil && err != nil {
		return errors.Join(gap, err)
	}
	saveCtx, cancel := cleanupContext(ctx, storeTimeout)
	defer cancel()
	_, saveErr := r.Update(saveCtx, func(s *state.State) error {
		// A captured table stays until a Read no longer lists it, so that a setup which does not help is not repeated at once.
		s.Waiting = slices.DeleteFunc(s.Waiting, func(table state.Waiting) bool {
			return err == nil && v.problems[table.TableName] == "" && !v.captured[table.TableName]
		})
		reason := "a setup could not capture all of it"
		if err != nil {
			reason = shorten(err.Error())
		}
		for i := range s.Waiting {
			table := &s.Waiting[i]
			table.Reason, table.Tried = cmp.Or(v.problems[table.TableName], reason), time.Now().UTC()
		}
		return nil
	})
	return saveErr
}

func (r *Run) setUpVetted(ctx context.Context, v *vetting, gap *poller.GapError) error {
	p, before := r.pipeline, r.State()
	owner, err := p.Source.Owner(ctx, before.Checkpoint)
	if err != nil {
		return err
	} else if why := needsPerson(owner, &before); why != "" {
		return errors.New(why)
	}
	v.include(v.fit)
	next, err := p.Source.Setup(ctx, v.from, "")
	if err != nil {
		return err
	}
	// Settings go on knowing a renamed table by its recorded name, unless another table has that now.
	earlier, taken := state.ByID(before.Tables), map[settings.TableName]bool{}
	for _, table := range next.Tables {
		taken[table.TableName] = true
	}
	var added []state.Stale
	for i, table := range next.Tables {
		if was, found := earlier[table.ID]; !found {
			p.Log.Info("a new table is captured", "table", table.String())
			added = append(added, state.Stale{Table: table.ID, Reason: "it was captured after it was made"})
		} else if !taken[was.TableName] {
			next.Tables[i].TableName = was.TableName
		}
	}
	if gap != nil {
		r.Warn(gap.Reason + ", which is captured as a new table")
	}
	_, err = r.Update(ctx, func(s *state.State) error {
		s.Capture(v.from.Tables, false)
		s.Capture(next.Tables, p.Settings.Snapshot == "initial")
		s.Checkpoint, s.Gap = next, nil
		s.AddStale(added...)
		return nil
	})
	return err
}

func (r *Run) warnOfWaitingTables() {
	var problems []string
	for _, table := range r.State().Waiting {
		if !table.Tried.IsZero() || r.pipeline.Settings.AdminFunction == "" {
			problems = append(problems, fmt.Sprintf("%s (%s)", table.TableName, table.Reason))
		}
	}
	if problems != nil {
		r.Warn("these tables match ROWFERRY_TABLES, but are not captured as they are now: " + wording.ListSome(problems) + ". Run `rowferry setup`")
	}
}
