package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// Purge implements warehouse.Engine.
func (e *Engine) Purge(ctx context.Context, t *warehouse.Table) error {
	t, err := e.stored(ctx, t)
	if err != nil {
		return err
	}
	if t.Soft || t.Archives() {
		return e.Sweep(ctx, t, warehouse.Sweep{Below: t.Floor})
	}
	table, below := qualified(t.Name), fmt.Sprintf(" WHERE %s < %s", position, literal(t.Floor))
	// A delete is a mutation of every part, even if it finds no row.
	if found, err := e.pairs(ctx, "SELECT 1, 1 FROM "+table+below+" LIMIT 1"); len(found) == 0 {
		return err
	}
	return e.exec(ctx, "DELETE FROM "+table+below)
}

// Sweep implements warehouse.Sweeper. It inserts each row again with its version, since a delete could uncover an older one.
func (e *Engine) Sweep(ctx context.Context, t *warehouse.Table, s warehouse.Sweep) error {
	t, err := e.stored(ctx, t)
	if err != nil {
		return err
	}
	if err := e.learnYears(ctx); err != nil {
		return err
	}
	where := fmt.Sprintf("%s < %s AND %s = 0", position, literal(s.Below), deleted)
	for _, bound := range s.Bounds {
		condition, err := e.within(&t.Columns[t.Index(bound.Column)], bound)
		if err != nil {
			return err
		}
		where += condition
	}
	if s.Action == warehouse.DeleteArchived {
		where += " AND " + isArchived
	} else if t.Archives() {
		where += " AND NOT " + isArchived
	}
	values, isDeleted := names(t), "1"
	if s.Action == warehouse.Archive {
		values[t.Index(warehouse.ArchivedColumn)], isDeleted = "true", "0"
	}
	for i := range values {
		if s.Action != warehouse.Archive && !t.Soft && !slices.Contains(t.Key, i) {
			values[i] = "NULL"
		}
	}
	return e.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s, %s) SELECT %s, %s, %s, %s, %s FROM %[1]s FINAL WHERE %[9]s",
		qualified(t.Name), strings.Join(names(t), ", "), ownColumns, strings.Join(values, ", "), position, inherited, isDeleted, version, where))
}

// within continues a condition.
func (e *Engine) within(c *warehouse.Column, bound events.Bound) (sql string, err error) {
	wide := *c
	if c.Type.Kind.Within(warehouse.Int16, warehouse.Int64) {
		wide.Type.Kind = warehouse.Int64 // A bound may lie beyond the column's type.
	}
	expression := func(value string) (text string) {
		if err == nil {
			text, err = e.expression(&wide, []byte(value))
		}
		return text
	}
	name := identifier(c.Name)
	if bound.From != "" {
		sql += " AND " + name + " >= " + expression(bound.From)
	}
	if bound.To != "" {
		sql += " AND " + name + " < " + expression(bound.To)
	}
	var values []string
	for _, value := range bound.In {
		values = append(values, expression(value))
	}
	if values != nil {
		sql += " AND " + name + " IN (" + strings.Join(values, ", ") + ")"
	}
	return sql + " AND " + name + " IS NOT NULL", err
}
