package capture

import (
	"fmt"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// Match is a saved table, and what the database has of it now.
type Match struct {
	state.Table
	// Index is its place among the saved tables. Now is nil if it was dropped.
	Index int
	Now   *Listed
	// Replaced says that another table has its name, and Named that the settings still name it, as it was or as it is.
	Replaced, Named bool
	// Gap says why the log lacks changes of it, or is empty.
	Gap string
}

// Match finds the saved tables in the database, and asks gap whether each has lost changes. It forgets
// those that the settings no longer name, once they are gone or cannot be read. If any other has
// a gap, it returns a *poller.GapError along with the matches.
func (l *Listing) Match(s *settings.Settings, saved []state.Table, gap func(Match) (string, error)) (matches []Match, err error) {
	var lost, reasons []string
	for i, table := range saved {
		now, namesake := l.ByID[table.ID], l.ByName[table.TableName]
		m := Match{Table: table, Index: i, Now: now, Replaced: namesake != nil && namesake.ID != table.ID, Named: Named(s, table.TableName) || now != nil && Named(s, now.TableName)}
		switch m.Gap, err = gap(m); {
		case !m.Named && (now == nil || m.Gap != "" || err != nil):
			continue
		case err != nil:
			return nil, err
		case m.Gap != "":
			lost, reasons = append(lost, table.ID), append(reasons, m.Gap)
		}
		matches = append(matches, m)
	}
	if lost != nil {
		return matches, &poller.GapError{Reason: wording.ListSome(reasons), Tables: lost}
	}
	return matches, nil
}

// DroppedWarning is for a Match without Now.
func (m Match) DroppedWarning() string {
	return fmt.Sprintf("the table %s was dropped: take it out of ROWFERRY_TABLES if it is named there, and run `rowferry setup`", m.Table)
}
