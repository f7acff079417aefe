package postgres

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// want leaves out the partitions that are published for a table which is no longer wanted, unless they are captured under their own names.
func (st *status) want(s *settings.Settings, captured, former []state.Table) (capture.Wanted, error) {
	viaRoot := st.Publication != nil && st.Publication.ViaRoot
	for _, table := range st.Tables {
		if viaRoot && table.Keyless && (st.Publication.Ours || s.Tables.Match(table.TableName)) {
			for _, leaf := range st.leaves(table.ID) {
				leaf.ForAncestor = !slices.ContainsFunc(captured, func(t state.Table) bool { return t.ID == leaf.ID })
			}
		}
	}
	return st.Choose(s, former, viaRoot)
}

// reconcile brings the captured tables up to date with the database. A table that was
// replaced or left the publication is a gap: its changes vanish with no error. Which tables
// are captured is setup's decision, except that one which is published and wanted is taken in.
func (c *checkpoint) reconcile(st *status, s *settings.Settings, warn func(string)) error {
	w, err := st.want(s, c.tables, c.tables)
	if err != nil {
		return err
	}
	listed := func(name settings.TableName) bool { return s.Tables.Match(name) && !s.TablesExclude.Match(name) }
	var tables []state.Table
	var gap poller.GapError
	var reasons, missing []string
	known := map[string]bool{}
	for _, table := range c.tables {
		known[table.ID] = true
		now, namesake := st.ByID[table.ID], st.ByName[table.TableName]
		replaced := namesake != nil && namesake.ID != table.ID
		leaver, left := table.String(), now != nil && (!now.Published || now.Binding != table.Binding)
		if table.Binding == byPartition {
			lost := c.lostPartitions(st, table.ID)
			leaver, left = wording.ListSome(lost), lost != nil || now != nil && now.Published
			leaver = cmp.Or(leaver, table.String())
		}
		stillListed := listed(table.TableName) || now != nil && listed(now.TableName)
		switch {
		case !stillListed && (now == nil || left || replaced):
			continue
		case replaced:
			gap.Tables, reasons = append(gap.Tables, table.ID), append(reasons, fmt.Sprintf("the table %s was replaced by another of that name", table))
		case left:
			gap.Tables, reasons = append(gap.Tables, table.ID), append(reasons, fmt.Sprintf("the table %s left the publication %s", leaver, c.Publication))
		case now == nil:
			warn(fmt.Sprintf("the table %s was dropped: take it out of ROWFERRY_TABLES if it is named there, and run `rowferry setup`", table))
		case !stillListed:
			warn(fmt.Sprintf("the table %s is still captured, though ROWFERRY_TABLES no longer has it: run `rowferry setup` to stop", table))
		case !listed(now.TableName):
			warn(fmt.Sprintf("the table %s is now %s, and is captured under that name: put it in ROWFERRY_TABLES, and run `rowferry setup`", table, now.TableName))
		}
		if now != nil && now.Keyless && now.Binding != "" {
			warn(keylessParentProblem(table) + ": `rowferry doctor` has the cure")
		}
		tables = append(tables, table)
	}
	if len(gap.Tables) > 0 {
		gap.Reason = wording.ListSome(reasons)
		return &gap
	}
	for _, table := range w.Tables {
		// A detached partition is still published, but the column rules of its table no longer reach it.
		_, wasPartition := c.Partitions[table.ID]
		switch {
		case known[table.ID]:
		case table.Published && !wasPartition, st.divided(table) && !slices.ContainsFunc(st.leaves(table.ID), func(leaf *capture.Listed) bool { return known[leaf.ID] }):
			tables = append(tables, st.capture(table))
		default:
			missing = append(missing, table.String())
		}
	}
	if len(missing) > 0 {
		warn("these tables match ROWFERRY_TABLES, but are not captured: " + wording.ListSome(missing) + ". Run `rowferry setup`")
	}
	if len(w.Unmatched) > 0 {
		warn("no table matches these entries of ROWFERRY_TABLES: " + strings.Join(w.Unmatched, ", "))
	}
	if !st.Publication.Truncates && !slices.Contains(s.SkippedOperations, "t") {
		warn(fmt.Sprintf("the publication %s leaves out TRUNCATE: run ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate'), or put t in ROWFERRY_SKIPPED_OPERATIONS", c.Publication, pg.Identifier(c.Publication)))
	}
	if c.Revision != st.Publication.Revision {
		warn(fmt.Sprintf("the options or the owner of the publication %s changed. If it left out any kind of change for a while, take new snapshots", c.Publication))
	}
	c.tables, c.Revision = tables, st.Publication.Revision
	c.reconcilePartitions(st, known, warn)
	return nil
}

// capture records a table from now on. Its first snapshot must wait for open transactions,
// since what they wrote before it was published is in no log. It must also wait for the
// backlog, which may hold changes from before a gap, with none after them to correct them.
func (st *status) capture(table *capture.Listed) state.Table {
	captured := state.Table{ID: table.ID, TableName: table.TableName, Binding: table.Binding, Barrier: st.barrier()}
	if !table.Published && st.needsDividing(table) {
		captured.Binding = byPartition
	}
	return captured
}
