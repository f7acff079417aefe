package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/envelope"
)

// The feeds of a range share these limits. Each holds a page, and fetches the next meanwhile.
const (
	pageRows       = 10_000
	pageBytes      = 2 << 20
	fewestPageRows = 16
)

var (
	errUnreadable = errors.New("a capture instance could not be read: it was cleaned up or disabled, or the database user lost a permission")
	errWentBack   = errors.New("the database no longer shows commits that it had a moment ago: the connection has moved to a replica that is behind, or the database was restored")
)

// feed is one table's changes in a range of commits.
type feed struct {
	*layout
	db       *session
	bound    *boundTable
	instance *instance
	direct   bool
	to       lsn

	// These belong to whoever fetches. cursor is the first place that is not yet fetched.
	cursor              place
	mostRows, mostBytes int
	rowShare            int // what mostRows can grow back to
	shifts              shifts
	spare               *page // published, so that its memory can hold the next

	page          *page
	taken         int
	first, second []envelope.Value
	coming        chan fetched // nil after the last page
}

type fetched struct {
	page *page
	err  error
}

func (f *feed) head() *place  { return &f.page.places[f.taken] }
func (f *feed) drained() bool { return f.taken == len(f.page.places) }
func (f *feed) fetchedAll() bool {
	return f.to.below(f.cursor.commit)
}

// changes is the FROM and WHERE of the rows of some commits.
func (f *feed) changes(b *batch, direct bool, from, to lsn) string {
	if direct {
		return fmt.Sprintf("%s WHERE __$start_lsn >= %s AND __$start_lsn <= %s", f.instance.changeTable(), b.bind(from), b.bind(to))
	}
	return fmt.Sprintf("%s(%s, %s, N'all update old') WHERE 1 = 1", f.instance.function(), b.bind(from), b.bind(to))
}

// reaches begins a batch of probes or pages. A new connection may have an older state of the
// database, where a change table just ends early.
func reaches(to lsn) *batch {
	return new(batch).add("SELECT sys.fn_cdc_get_max_lsn()", func(r row) error {
		if r.lsn(0).below(to) {
			return errWentBack
		}
		return nil
	})
}

// guard follows every read. Cleanup raises an instance's start before it deletes, so a start
// that is still low enough afterwards proves that nothing was missing.
func (f *feed) guard(b *batch, from lsn) {
	b.add("SELECT sys.fn_cdc_get_min_lsn("+literal(f.instance.name)+")", func(r row) error {
		if start := r.lsn(0); !start.known() || from.below(start) {
			return errUnreadable
		}
		return nil
	})
}

// probe has found called if the feed has any row.
func (f *feed) probe(b *batch, found func()) {
	b.each("SELECT TOP (1) 1 FROM "+f.changes(b, f.direct, f.cursor.commit, f.to)+" ORDER BY __$start_lsn", func(row) { found() })
	f.guard(b, f.cursor.commit)
}

// openFeeds fetches the first pages in one round trip.
func openFeeds(ctx context.Context, feeds []*feed, sharers int) error {
	b := reaches(feeds[0].to)
	finishers := make([]func(context.Context) (*page, error), len(feeds))
	for i, f := range feeds {
		f.first, f.second = make([]envelope.Value, len(f.columns)), make([]envelope.Value, len(f.columns))
		f.rowShare = max(pageRows/sharers, fewestPageRows)
		f.mostRows, f.mostBytes = f.rowShare, pageBytes/sharers
		if f.cursor != (place{commit: f.cursor.commit}) {
			if err := f.findShifts(ctx, f.cursor.commit, f.cursor.commit); err != nil {
				return err
			}
		}
		finishers[i] = f.request(b)
	}
	if err := feeds[0].db.run(ctx, b); err != nil {
		shifted := slices.IndexFunc(feeds, func(f *feed) bool { return f.shifts.has(f.cursor.commit) })
		return feeds[max(shifted, 0)].explain(err)
	}
	for i, f := range feeds {
		p, err := finishers[i](ctx)
		if err == nil && len(p.places) == 0 {
			p, err = f.fetch(ctx)
		}
		if err != nil {
			return err
		}
		f.accept(ctx, p)
	}
	return nil
}

func (f *feed) accept(ctx context.Context, p *page) {
	published := f.page
	if f.page, f.taken, f.coming = p, 0, nil; f.fetchedAll() {
		return
	}
	if published != nil && cap(published.text) <= 2*f.mostBytes {
		f.spare = published
	}
	coming := make(chan fetched, 1)
	f.coming = coming
	go func() {
		next, err := f.fetch(ctx)
		coming <- fetched{next, err}
	}()
}

// refill leaves the feed drained only at its end.
func (f *feed) refill(ctx context.Context) error {
	if !f.drained() || f.coming == nil {
		return nil
	}
	next := <-f.coming
	if f.coming = nil; next.err == nil {
		f.accept(ctx, next.page)
	}
	return next.err
}

// abandon waits for a fetch whose context has ended.
func (f *feed) abandon() {
	if f.coming != nil {
		<-f.coming
	}
}

// fetch returns the next page, which is empty only at the end.
func (f *feed) fetch(ctx context.Context) (p *page, err error) {
	for p = (&page{}); err == nil && len(p.places) == 0 && !f.fetchedAll(); {
		b := reaches(f.to)
		finish := f.request(b)
		if err := f.db.run(ctx, b); err != nil {
			return nil, f.explain(err)
		}
		p, err = finish(ctx)
	}
	return p, err
}

// request adds the query for the next page. Once the batch has run, finish moves the cursor.
func (f *feed) request(b *batch) (finish func(context.Context) (*page, error)) {
	from, to, direct := f.cursor, f.to, f.direct
	if shift, found := f.shifts.from(from.commit); found && shift == from.commit {
		to, direct = shift, true
	} else if found {
		to = shift.previous()
	}
	command, order := "-1", "__$start_lsn, __$seqval, __$operation"
	if direct {
		command, order = "__$command_id", "__$start_lsn, __$command_id, __$seqval, __$operation"
	}
	list := []string{"__$start_lsn", command, "__$seqval", "__$operation", "__$update_mask"}
	for i := range f.columns {
		list = append(list, f.columns[i].selector())
	}
	p := &page{}
	if f.spare != nil {
		p.places, p.cells, p.text, f.spare = f.spare.places[:0], f.spare.cells[:0], f.spare.text[:0], nil
	}
	// The two extra rows are the rest of an update, and the row that shows where the next page begins.
	b.add(fmt.Sprintf("SELECT TOP (%s) %s FROM %s%s ORDER BY %s", b.bind(int64(f.mostRows+2)), strings.Join(list, ", "), f.changes(b, direct, from.commit, to), from.onward(b, direct), order),
		func(r row) error { return p.add(r, f.layout, f.mostRows, f.mostBytes) })
	f.guard(b, from.commit)
	return func(ctx context.Context) (*page, error) {
		if n := len(p.places); n > 0 && p.places[n-1].operation == opBefore {
			return nil, fmt.Errorf("an update of %s at %s has no new row", f.bound, p.places[n-1].commit)
		}
		if f.cursor = p.next; !p.cut {
			f.cursor = place{commit: to.next()}
		} else {
			f.resize(p)
		}
		if direct {
			return p, nil
		}
		return p, f.stopAtShift(ctx, p)
	}
}

// resize asks next for as many rows as would fill a page, going by a full one. Rows that do
// not fit come for nothing, so it grows by steps.
func (f *feed) resize(full *page) {
	rows := len(full.places)
	fitting := int(int64(rows) * int64(f.mostBytes) / int64(full.bytes()))
	f.mostRows = min(max(fitting, rows), 4*rows, f.rowShare)
}

// onward is the condition for the rows from a place on, given that none is of an earlier commit.
func (p place) onward(b *batch, direct bool) string {
	if p == (place{commit: p.commit}) {
		return ""
	}
	commit := b.bind(p.commit)
	if !direct && p.command > 0 {
		return " AND __$start_lsn > " + commit
	}
	seqval, operation := b.bind(p.seqval), b.bind(int64(p.operation))
	within := "__$start_lsn = " + commit
	branches := []string{"__$start_lsn > " + commit}
	if direct {
		command := "CAST(" + b.bind(min(int64(p.command)-1, 1<<31-1)) + " AS int)"
		branches = append(branches, within+" AND __$command_id > "+command)
		within += " AND __$command_id = " + command
	}
	branches = append(branches, within+" AND __$seqval > "+seqval, within+" AND __$seqval = "+seqval+" AND __$operation >= "+operation)
	return " AND (" + strings.Join(branches, " OR ") + ")"
}

func (f *feed) explain(err error) error {
	shifted := f.shifts.has(f.cursor.commit)
	err = explainDirect(err, f.direct || shifted, f.db.server.user, f.instance.changeTable())
	if shifted && hasNumber(err, permissionDenied, unknownColumn) {
		return fmt.Errorf("the transaction at %s inserts and deletes the same key of %s, and only the change table tells in which order: %w", f.cursor.commit, f.bound, err)
	}
	return err
}

func explainDirect(err error, direct bool, user, table string) error {
	switch {
	case direct && hasNumber(err, permissionDenied):
		return fmt.Errorf("%w Have a DBA run GRANT SELECT ON %s TO %s, as `rowferry setup --print` shows", err, table, identifier(user))
	case direct && hasNumber(err, unknownColumn):
		return fmt.Errorf("%w If it is __$command_id, the server needs an update (KB3030352)", err)
	}
	return err
}
