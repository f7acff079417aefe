package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// Copy implements warehouse.Rebuilder.
func (e *Engine) Copy(ctx context.Context, from, to *warehouse.Table, onlyKept bool) (err error) {
	from, err = e.stored(ctx, from)
	if err != nil {
		return err
	}
	to, err = e.stored(ctx, to)
	if err != nil {
		return err
	}
	where := "1"
	if onlyKept {
		if where = deleted + " = 1"; from.Archives() {
			where = "(" + where + " OR " + isArchived + ")"
		}
	}
	values := slices.Repeat([]string{"NULL"}, len(to.Columns))
	for i, c := range to.Columns {
		switch at := from.Index(c.Name); {
		case at < 0 && c.Default != nil:
			if values[i], err = e.expression(&c, c.Default); err != nil {
				return err
			}
		case at < 0:
		case from.Columns[at].Type == c.Type:
			values[i] = identifier(c.Name)
		default:
			values[i] = fmt.Sprintf("accurateCastOrNull(toString(%s), %s)", identifier(c.Name), literal(typeName(c.Type)))
		}
		if slices.Contains(to.Key, i) {
			where += " AND " + values[i] + " IS NOT NULL"
		}
	}
	return e.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s, %s) SELECT %s, %[3]s FROM %[5]s FINAL WHERE %s",
		qualified(to.Name), strings.Join(names(to), ", "), ownColumns, strings.Join(values, ", "), qualified(from.Name), where))
}

// Replace implements warehouse.Rebuilder. It exchanges a copy, since to exchange the two again after a kill would undo it.
// Grants and views go by a table's name.
func (e *Engine) Replace(ctx context.Context, name settings.TableName, with *warehouse.Table) error {
	with, err := e.stored(ctx, with)
	if err != nil {
		return err
	}
	return e.reshape(ctx, &warehouse.Table{Name: name}, func(rows *warehouse.Table) error { return e.replace(ctx, rows.Name, with) })
}

func (e *Engine) replace(ctx context.Context, name settings.TableName, with *warehouse.Table) error {
	t := *with
	t.Name = name
	columns, definitions, err := e.storedColumns(ctx, with)
	if err != nil {
		return err
	}
	oldColumns, oldDefinitions, err := e.storedColumns(ctx, &warehouse.Table{Name: name})
	if err != nil {
		return err
	}
	for i, column := range oldColumns { // Queries may name those that the source has dropped.
		if !slices.Contains(columns, column) {
			definitions = append(definitions, oldDefinitions[i])
		}
	}
	other := newCopyName(&t)
	if err := e.exec(ctx, createSQL(other, &t, definitions)); err != nil {
		return err
	}
	if err := e.copyRows(ctx, qualified(with.Name), other, columns, "1"); err != nil {
		return err
	}
	swap := "EXCHANGE TABLES " + other + " AND " + qualified(name)
	if oldColumns == nil {
		swap = "RENAME TABLE " + other + " TO " + qualified(name)
	}
	if err := e.exec(ctx, swap); err != nil {
		return err
	}
	return e.dropCopies(ctx, &t)
}

// Drop implements warehouse.Rebuilder.
func (e *Engine) Drop(ctx context.Context, name settings.TableName) error {
	rows, err := e.locate(ctx, name)
	delete(e.viewed, name)
	for _, table := range slices.Compact([]settings.TableName{name, rows}) {
		if err == nil {
			err = e.exec(ctx, "DROP TABLE IF EXISTS "+qualified(table)+" SYNC")
		}
	}
	return err
}
