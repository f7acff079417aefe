package triggers

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// listing is a database's tables. Published says that all of a table's triggers are in force,
// and Binding is empty unless it has some.
type listing struct {
	capture.Listing
	Database string
	// continues reports whether triggers with the second binding have recorded ever since they had the first.
	continues func(was, is string) bool
	// outdated says, by ID, how a table differs from what its triggers record.
	outdated map[string]string
	// mysql is the catalog that it was made from, on that engine.
	mysql *mysqlCatalog
}

func (l *listing) want(s *settings.Settings, former []state.Table) (capture.Wanted, error) {
	return l.Choose(s, former, true)
}

// reconcile brings the captured tables up to date with the database. A table whose triggers
// were out of force is a gap. One that is wanted and has its triggers is taken in.
func (c *checkpoint) reconcile(l *listing, log *logState, s *settings.Settings, warn func(string)) error {
	wanted, err := l.want(s, c.tables)
	if err != nil {
		return err
	}
	listed := func(name settings.TableName) bool { return s.Tables.Match(name) && !s.TablesExclude.Match(name) }
	var tables []state.Table
	var lost, reasons, missing []string
	for _, table := range c.tables {
		now, namesake := l.ByID[table.ID], l.ByName[table.TableName]
		replaced := namesake != nil && namesake.ID != table.ID
		broken := now != nil && (!now.Published || !l.continues(table.Binding, now.Binding))
		stillListed := listed(table.TableName) || now != nil && listed(now.TableName)
		switch {
		case !stillListed && (now == nil || broken || replaced):
			continue
		case replaced:
			lost, reasons = append(lost, table.ID), append(reasons, fmt.Sprintf("the table %s was replaced, or its triggers were dropped", table))
		case broken:
			lost, reasons = append(lost, table.ID), append(reasons, fmt.Sprintf("a trigger on %s was disabled or dropped", table))
		case now == nil:
			warn(fmt.Sprintf("the table %s was dropped: take it out of ROWFERRY_TABLES if it is named there, and run `rowferry setup`", table))
		case !stillListed || !listed(now.TableName):
			warn(fmt.Sprintf("the table %s is captured, though ROWFERRY_TABLES does not have that name: correct it if need be, and run `rowferry setup`", now.TableName))
		case l.outdated[table.ID] != "":
			warn(l.outdated[table.ID] + ": run `rowferry setup`")
		}
		if now != nil {
			table.Binding = now.Binding
		}
		tables = append(tables, table)
	}
	if lost != nil {
		return &poller.GapError{Reason: wording.ListSome(reasons), Tables: lost}
	}
	for _, table := range wanted.Tables {
		switch {
		case indexOf(tables, table.ID) >= 0:
		case table.Published:
			tables = append(tables, newTable(table, log))
		default:
			missing = append(missing, table.String())
		}
	}
	if missing != nil {
		warn("these tables match ROWFERRY_TABLES, but have no triggers: " + wording.ListSome(missing) + ". Run `rowferry setup`")
	}
	if len(wanted.Unmatched) > 0 {
		warn("no table matches these entries of ROWFERRY_TABLES: " + strings.Join(wanted.Unmatched, ", "))
	}
	c.tables = tables
	return nil
}

func indexOf(tables []state.Table, id string) int {
	return slices.IndexFunc(tables, func(table state.Table) bool { return table.ID == id })
}

// barrier is what a table's first snapshot waits for. The backlog may hold changes from before
// a gap, with none after them to correct them. And a transaction that was open while the log
// was discarded may yet commit what is in no log.
type barrier struct {
	id uint64
	// transaction is the newest that was running, or zero.
	transaction uint32
}

// newTable captures a table from now on.
func newTable(table *capture.Listed, log *logState) state.Table {
	var newest uint32
	if len(log.Running) > 0 {
		newest = slices.MaxFunc(log.Running, func(a, b uint32) int { return int(int32(a - b)) })
	}
	return state.Table{ID: table.ID, TableName: table.TableName, Binding: table.Binding, Barrier: fmt.Sprint(log.Newest, newest)}
}

func parseBarrier(text string) (b barrier) {
	_, _ = fmt.Sscan(text, &b.id, &b.transaction) // No barrier is the zero one.
	return b
}

// passed takes the transactions that were running before a scan, and the id that it reached.
func (b barrier) passed(running []uint32, reached uint64) bool {
	waits := b.transaction != 0 && slices.ContainsFunc(running, func(xid uint32) bool { return int32(xid-b.transaction) <= 0 })
	return !waits && reached >= b.id
}
