package sqlserver

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// shifts are the transactions whose order the function cannot give for one table.
//
// A statement that changes several keys is recorded as all its deletes and then all its
// inserts, but __$seqval goes row by row. So SET id = id + 1 reads as "delete 1, insert 2,
// delete 2, insert 3", which loses row 2, and looks just like two statements that did that.
// A MERGE can do the same with three rows, by moving key 1 to 2 and deleting the old 2.
// A transaction is in doubt if its deletes and inserts are more than two, and by __$seqval it
// inserts a key before it deletes it. Its rows are then read from the change table.
type shifts struct {
	commits []lsn // in order
	// checked is the highest commit that is known to be in doubt or not.
	checked lsn
}

func (s *shifts) from(commit lsn) (lsn, bool) {
	if i, _ := slices.BinarySearchFunc(s.commits, commit, lsn.compare); i < len(s.commits) {
		return s.commits[i], true
	}
	return lsn{}, false
}

func (s *shifts) has(commit lsn) bool {
	shift, found := s.from(commit)
	return found && shift == commit
}

// stopAtShift ends a page from the function before its first transaction that is in doubt.
// It asks the server only about those with enough deletes and inserts, and one that is not all there.
func (cur *changeCursor) stopAtShift(ctx context.Context, p *page) error {
	var suspects []lsn
	var counts [opAfter + 1]int
	for i, at := range p.places {
		counts[at.operation]++
		if i+1 < len(p.places) && p.places[i+1].commit == at.commit {
			continue
		}
		deletes, inserts := counts[opDelete], counts[opInsert]
		if cur.shifts.checked.below(at.commit) && (deletes > 0 && inserts > 0 && deletes+inserts > 2 || p.cut && p.next.commit == at.commit) {
			suspects = append(suspects, at.commit)
		}
		clear(counts[:])
	}
	if len(suspects) == 0 {
		return nil
	}
	if err := cur.findShifts(ctx, suspects[0], suspects[len(suspects)-1]); err != nil {
		return err
	}
	if i := slices.IndexFunc(p.places, func(at place) bool { return cur.shifts.has(at.commit) }); i >= 0 {
		cur.unfetched, p.places = place{commit: p.places[i].commit}, p.places[:i]
	}
	return nil
}

// findShifts leaves the comparing of keys to the server, which knows their collations.
func (cur *changeCursor) findShifts(ctx context.Context, from, to lsn) error {
	if cur.shifts.checked = to; cur.direct || !cur.table.Keyed() {
		return nil
	}
	busy := map[lsn]bool{}
	b := &batch{}
	b.each("SELECT __$start_lsn FROM "+cur.changes(b, false, from, to)+` AND __$operation <= 2 GROUP BY __$start_lsn
HAVING MIN(__$operation) = 1 AND MAX(__$operation) = 2 AND COUNT(*) > 2`, func(r row) { busy[r.lsn(0)] = true })
	cur.checkStart(b, from)
	if err := cur.db.run(ctx, b); err != nil || len(busy) == 0 {
		return err
	}
	var key []string
	for _, i := range cur.table.KeyColumns() {
		key = append(key, identifier(cur.columns[i].name))
	}
	b = &batch{}
	b.each(fmt.Sprintf(`SELECT DISTINCT __$start_lsn FROM %s AND __$operation <= 2 GROUP BY __$start_lsn, %s
HAVING MIN(CASE WHEN __$operation = 2 THEN __$seqval END) < MAX(CASE WHEN __$operation = 1 THEN __$seqval END) ORDER BY __$start_lsn`,
		cur.changes(b, false, from, to), strings.Join(key, ", ")), func(r row) {
		if busy[r.lsn(0)] {
			cur.shifts.commits = append(cur.shifts.commits, r.lsn(0))
		}
	})
	cur.checkStart(b, from)
	return cur.db.run(ctx, b)
}
