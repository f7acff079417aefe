package clickhouse

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/infra/internal/tabtext"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// A query may have 256 KiB and 50,000 elements by default.
const mostQueryBytes, mostQueryValues = 100 << 10, 2000

var errNoRow = errors.New("the warehouse's answer is not ClickHouse's: check ROWFERRY_WAREHOUSE")

// Write implements warehouse.Engine. Of two rows with one version, the later wins.
func (e *Engine) Write(ctx context.Context, t *warehouse.Table, rows []*warehouse.Row) (err error) {
	if err := e.learnYears(ctx); err != nil {
		return err
	}
	table, err := e.locate(ctx, t.Name)
	if err != nil {
		return err
	}
	text := fmt.Appendf(nil, "INSERT INTO %s (%s, %s) FORMAT TabSeparated\n", qualified(table), strings.Join(names(t), ", "), ownColumns)
	var number big.Int
	var body insertBody
	for _, row := range rows {
		for i, value := range row.Values {
			if value == nil || row.Deleted && !t.Soft && !slices.Contains(t.Key, i) {
				text = tabtext.AppendNull(text)
			} else if len(value) > tabtext.PieceBytes && typeName(t.Columns[i].Type) == "String" {
				body.add(text, value, t.Columns[i].Type.Kind == warehouse.Bytes)
				text = nil
			} else if value, err = e.native(&t.Columns[i], value); err != nil {
				return err
			} else if t.Columns[i].Type.Kind == warehouse.Bytes {
				text = appendBytes(text, value)
			} else {
				text = tabtext.Append(text, value)
			}
		}
		if text = append(tabtext.Append(tabtext.Append(text, row.Position), row.Inherited), "0\t"...); row.Deleted {
			text[len(text)-2] = '1'
		}
		if text, err = appendVersion(text, row.Position, &number); err != nil {
			return err
		}
		text = append(text, '\n')
	}
	if err := e.post(ctx, body.finish(text), 0, nil); err != nil || t.Log {
		return err
	}
	// Another process may have purged meanwhile what this has just brought back.
	notes, err := e.Notes(ctx, t.Name)
	if floor := notes[warehouse.FloorNote]; err == nil && floor > t.Floor {
		if t.Floor = floor; notes[warehouse.ArchiveNote] != "" && !t.Archives() {
			return errors.New("another process has archived rows of the table meanwhile")
		}
		return e.Purge(ctx, t)
	}
	return err
}

// Select implements warehouse.Engine.
func (e *Engine) Select(ctx context.Context, t *warehouse.Table, query warehouse.Query, visit func(*warehouse.Row) error) error {
	t, err := e.stored(ctx, t)
	if err != nil {
		return err
	}
	if query.Keys == nil {
		return e.selectWhere(ctx, t, query, "1", visit)
	}
	if err := e.learnYears(ctx); err != nil {
		return err
	}
	var tuples []string
	size := 0
	for n, key := range query.Keys {
		values := make([]string, len(key))
		for place, i := range t.Key {
			var err error
			if values[place], err = e.expression(&t.Columns[i], key[place]); err != nil {
				return err
			}
		}
		tuples = append(tuples, "("+strings.Join(values, ", ")+")")
		if size += len(tuples[len(tuples)-1]); size > mostQueryBytes || len(tuples)*len(key) >= mostQueryValues || n == len(query.Keys)-1 {
			if err := e.selectWhere(ctx, t, query, fmt.Sprintf("(%s) IN (%s)", keyList(t), strings.Join(tuples, ", ")), visit); err != nil {
				return err
			}
			tuples, size = tuples[:0], 0
		}
	}
	return nil
}

func (e *Engine) selectWhere(ctx context.Context, t *warehouse.Table, query warehouse.Query, where string, visit func(*warehouse.Row) error) error {
	values, keyValues := names(t), slices.Repeat([]string{"NULL"}, len(t.Columns))
	for i, c := range t.Columns {
		if c.Type.Kind == warehouse.Bytes {
			values[i] = `concat('\\x', lower(hex(` + values[i] + ")))"
		}
		if slices.Contains(t.Key, i) {
			keyValues[i] = values[i]
		}
	}
	var row warehouse.Row
	read := func(values [][]byte) error {
		own := values[len(t.Columns):]
		row = warehouse.Row{Values: values[:len(t.Columns)], Position: string(own[0]), Inherited: string(own[1]), Deleted: string(own[2]) == "1"}
		return visit(&row)
	}
	sql := fmt.Sprintf("SELECT %s, %s, %s, %s FROM %s FINAL WHERE %s", strings.Join(values, ", "), position, inherited, deleted, qualified(t.Name), where)
	if query.Inheriting {
		sql += " AND " + inherited + " != ''"
	}
	if err := e.query(ctx, sql, len(t.Columns)+3, read); err != nil || t.Soft || query.Inheriting || query.Keys == nil {
		return err
	}
	// FINAL hides deletions.
	return e.query(ctx, fmt.Sprintf("SELECT %s, max(%s), '', 1 FROM %s WHERE %s AND %s = 1 GROUP BY %s", strings.Join(keyValues, ", "), position, qualified(t.Name), where, deleted, keyList(t)), len(t.Columns)+3, read)
}
