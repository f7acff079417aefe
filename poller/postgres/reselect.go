package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/shared/retry"
)

const (
	mostQueuedBytes   = 1 << 20
	mostQueuedQueries = 500
)

// queuedMessages wait for the large values that updates left unchanged, and that the log
// therefore leaves out. One round trip reads them all from the tables.
//
// A value read now may be newer than its event. Then a later event has it too, so a row
// still ends right. It must not be older, so the event's transaction must be visible first.
type queuedMessages struct {
	steps   []queuedStep
	data    []byte
	lacking int // how many of steps have missing columns
	message message
}

type queuedStep struct {
	step
	xid        uint32
	start, end int   // in data
	missing    []int // the columns to read again
	// fields are those that the result of its query must have: the missing columns, the key, and perhaps walEnd.
	fields []pgconn.FieldDescription
}

// walEnd is the field that says how far the log had come when a value was read.
var walEnd = pgconn.FieldDescription{DataTypeOID: 3220, TypeModifier: -1}

func (d *decoder) enqueue(ctx context.Context, s step, data []byte, missing []int) error {
	q := &d.queued
	if missing != nil {
		q.lacking++
	}
	q.steps = append(q.steps, queuedStep{step: s, xid: d.accepted.xid, start: len(q.data), end: len(q.data) + len(data), missing: missing})
	q.data = append(q.data, data...)
	if len(q.data) < mostQueuedBytes && q.lacking < mostQueuedQueries {
		return nil
	}
	return d.finish(ctx)
}

// finish applies the queued messages. If a table changes under its query, it asks the catalog again.
func (d *decoder) finish(ctx context.Context) (err error) {
	q := &d.queued
	defer func() { q.steps, q.data, q.lacking = q.steps[:0], q.data[:0], 0 }()
	steps := q.steps
	for attempt := 0; len(steps) > 0; attempt++ {
		if steps, err = d.applyReading(ctx, steps); !errors.Is(err, capture.ErrChanged) || attempt == retry.Few {
			break
		}
		d.relations.fresh = false
	}
	return err
}

// applyReading returns the steps that are left. Each value is published as it arrives, so only one is in memory.
func (d *decoder) applyReading(ctx context.Context, steps []queuedStep) ([]queuedStep, error) {
	queries, err := d.reselections(ctx, steps)
	if err != nil {
		return steps, err
	}
	applyUntilQuery := func() error {
		for ; len(steps) > 0 && steps[0].missing == nil; steps = steps[1:] {
			if err := d.applyQueued(ctx, steps[0], nil); err != nil {
				return err
			}
		}
		return nil
	}
	if err := applyUntilQuery(); err != nil || len(steps) == 0 {
		return steps, err
	}
	var failure error
	err = d.side.Run(ctx, func(index int, rows *pgconn.ResultReader) error {
		if index == 0 {
			return nil
		}
		expected := slices.EqualFunc(rows.FieldDescriptions(), steps[0].fields, sameField)
		var row [][]byte
		if rows.NextRow() {
			row = d.side.Values(rows)
		} else if _, err := rows.Close(); err != nil {
			return nil //nolint:nilerr // run reports it. The row has not gone, so it gets no placeholder.
		}
		if !expected {
			return capture.ErrChanged
		}
		if row != nil && steps[0].fields[len(row)-1] == walEnd {
			if failure = d.raiseHighWaterForRead(ctx, row[len(row)-1]); failure != nil {
				return failure
			}
		}
		if failure = d.applyQueued(ctx, steps[0], row[:min(len(row), len(steps[0].missing))]); failure == nil {
			steps = steps[1:]
			failure = applyUntilQuery()
		}
		return failure
	}, queries...)
	switch {
	case err == nil || failure != nil || ctx.Err() != nil || len(steps) == 0:
		return steps, err
	case errors.Is(err, capture.ErrChanged), pg.HasState(err, pg.UndefinedColumn, pg.UndefinedTable, pg.UndefinedFunction):
		return steps, fmt.Errorf("reading an unchanged large value of %s again: %w (%v)", steps[0].relation.Name, capture.ErrChanged, err) //nolint:errorlint // It is no error of the slot.
	case pg.HasState(err, pg.InsufficientPrivilege):
		return steps, fmt.Errorf("reading an unchanged large value of %s again: %v. Grant SELECT on the table, without row-level security. "+ //nolint:errorlint // Likewise.
			"ROWFERRY_UNAVAILABLE_VALUE_MODE=placeholder needs no grant for the types that can hold a placeholder, and REPLICA IDENTITY FULL none for later changes", steps[0].relation.Name, err)
	}
	return steps, fmt.Errorf("reading an unchanged large value of %s again: %v", steps[0].relation.Name, pg.WithoutValues(err)) //nolint:errorlint // Likewise.
}

// reselections waits until the steps' transactions are visible. It returns a statement that
// sets the search path, and then a query for each step that still has missing columns.
func (d *decoder) reselections(ctx context.Context, steps []queuedStep) ([]pg.Statement, error) {
	var xids []uint32
	for _, s := range steps {
		if s.missing != nil {
			xids = append(xids, s.xid)
		}
	}
	if err := d.awaitVisible(ctx, &d.side, xids); err != nil {
		return nil, err
	}
	var queries []pg.Statement
	var schemas []string
	for i := range steps {
		s := &steps[i]
		if s.missing == nil {
			continue
		}
		m, err := d.queued.parse(*s)
		if err != nil {
			return nil, err
		}
		if err := d.relations.retrace(ctx, s.relation); err != nil {
			return nil, err
		}
		if reselect := d.relations.reselect(s, m.new); s.missing != nil {
			queries = append(queries, reselect)
			for _, key := range s.relation.Current.Keys {
				schemas = append(schemas, key.Schemas...)
			}
		}
	}
	// An extension's key type has its = in the extension's schema.
	slices.Sort(schemas)
	path := pg.Query(`SELECT set_config('search_path', $1, true)`, strings.Join(slices.Compact(schemas), ", "))
	return append([]pg.Statement{path}, queries...), nil
}

func (q *queuedMessages) parse(s queuedStep) (*message, error) {
	m := &q.message
	if err := m.parse(q.data[s.start:s.end]); err != nil || s.relation == nil {
		return m, err
	}
	return m, s.relation.complete(m)
}

// applyQueued leaves the placeholder if the row has gone. Its delete or its key change follows.
func (d *decoder) applyQueued(ctx context.Context, s queuedStep, row [][]byte) error {
	m, err := d.queued.parse(s)
	if err != nil {
		return err
	}
	for i, text := range row {
		// The value was there at the time, so a NULL is a later change's.
		if text != nil {
			m.new[s.missing[i]] = envelope.Value{Kind: envelope.Present, Text: text}
		}
	}
	return d.apply(ctx, s.step, m)
}

// awaitVisible waits for transactions whose commits are in the log to show in queries.
// That takes long only while a synchronous standby is away.
func (r *reader) awaitVisible(ctx context.Context, db *pg.Session, xids []uint32) error {
	running := struct{ Running []uint32 }{slices.Clone(r.status.Running)}
	if r.stream != nil { // Its transactions are newer than the status.
		running.Running = slices.Clone(xids)
	}
	for attempt := 0; slices.ContainsFunc(running.Running, func(xid uint32) bool { return slices.Contains(xids, xid) }); attempt++ {
		if attempt == retry.Few {
			r.out.Warn("a transaction is in the log, but queries cannot see it yet, so the pipeline waits: is a synchronous standby away?")
		}
		if attempt > 0 {
			if err := retry.Pause(ctx, min(attempt-1, 3)); err != nil {
				return err
			}
		}
		if err := db.Read(ctx, &running, pg.Query(pg.RunningSQL)); err != nil {
			return err
		}
	}
	return nil
}

// missing lists the published columns of a new row that must be read again.
func (r *relation) missing(row []envelope.Value) (columns []int) {
	for i := range row {
		if row[i].Kind == envelope.Unavailable && r.table.Reads(i) && (!r.placeholders || i >= r.logged() || slices.Contains(r.noPlaceholder, i)) {
			columns = append(columns, i)
		}
	}
	return columns
}

// reselect builds a step's query, under today's names. It first narrows the step's missing
// columns to those that can still be read.
func (rs *relations) reselect(s *queuedStep, row []envelope.Value) (reselect pg.Statement) {
	r, lacked := s.relation, len(s.missing)
	s.missing = slices.DeleteFunc(s.missing, func(i int) bool { return !rs.readable(r, i) })
	var conditions []string
	for _, i := range r.RowKey {
		logged, now := r.Columns[i].TypeID, r.Traced[i]
		if now == nil || row[i].Kind != envelope.Present || logged != now.TypeID && !bothIn(integerTypes, logged, now.TypeID) && !bothIn(stringTypes, logged, now.TypeID) {
			conditions = nil
			break
		}
		reselect.Args, reselect.Types = append(reselect.Args, string(row[i].Text)), append(reselect.Types, rs.catalog.Base(r.Columns[i].ColumnType).TypeID)
		conditions = append(conditions, fmt.Sprintf("%s = $%d", pg.Identifier(now.Name), len(reselect.Args)))
	}
	if len(s.missing) < lacked || conditions == nil {
		rs.out.Warn(fmt.Sprintf("a large value of %s could not be read again, because the table has no key or has since changed, so its event has the placeholder: take a snapshot of the table", r.Name))
	}
	if len(s.missing) == 0 || conditions == nil {
		s.missing = nil
		return pg.Statement{}
	}
	var names []string
	tableID, _ := strconv.ParseUint(r.id, 10, 32)
	s.fields = nil
	for _, i := range slices.Concat(s.missing, r.RowKey) {
		now, base := r.Traced[i], rs.catalog.Base(r.Traced[i].ColumnType)
		names = append(names, pg.Identifier(now.Name))
		s.fields = append(s.fields, pgconn.FieldDescription{TableOID: uint32(tableID), TableAttributeNumber: uint16(now.Number), DataTypeOID: base.TypeID, TypeModifier: base.Modifier})
	}
	if rs.readsAhead() {
		names, s.fields = append(names, "pg_catalog.pg_current_wal_flush_lsn()"), append(s.fields, walEnd)
	}
	reselect.SQL = fmt.Sprintf("SELECT %s FROM %s WHERE %s LIMIT 1", strings.Join(names, ", "), r.Current.From(), strings.Join(conditions, " AND "))
	return reselect
}

// readable reports whether a column's present values suit the event's codec, and its rules.
func (rs *relations) readable(r *relation, i int) bool {
	now := r.Traced[i]
	if now == nil {
		return false
	}
	column := r.definition.Columns[i]
	if name, hidden := rs.Hidden[r.id][now.Number]; hidden && name != envelope.Qualify(r.Name, column.Name) && !slices.Contains(column.Aliases, name) {
		return false
	}
	return now.ColumnType == r.Columns[i].ColumnType || bothIn(textTypes, now.TypeID, r.Columns[i].TypeID)
}

func sameField(a, b pgconn.FieldDescription) bool {
	return a.TableOID == b.TableOID && a.TableAttributeNumber == b.TableAttributeNumber && a.DataTypeOID == b.DataTypeOID && a.TypeModifier == b.TypeModifier
}

var (
	// A key compares across these.
	integerTypes = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID}
	stringTypes  = []uint32{pgtype.TextOID, pgtype.VarcharOID}
	// textTypes all go out as strings.
	textTypes = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.BPCharOID, pgtype.JSONOID, pgtype.JSONBOID, pgtype.XMLOID}
)

func bothIn(types []uint32, a, b uint32) bool {
	return slices.Contains(types, a) && slices.Contains(types, b)
}
