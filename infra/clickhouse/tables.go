package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	position, inherited, deleted = warehouse.PositionColumn, warehouse.InheritedColumn, warehouse.DeletedColumn
	version                      = "_rowferry_version"
	isArchived                   = "ifNull(" + warehouse.ArchivedColumn + ", false)"
	ownColumns                   = position + ", " + inherited + ", " + deleted + ", " + version
)

func names(t *warehouse.Table) (all []string) {
	for _, c := range t.Columns {
		all = append(all, identifier(c.Name))
	}
	return all
}

func keyList(t *warehouse.Table) string {
	var key []string
	for _, i := range t.Key {
		key = append(key, identifier(t.Columns[i].Name))
	}
	return strings.Join(key, ", ")
}

func declaration(t *warehouse.Table, i int) string {
	if slices.Contains(t.Key, i) {
		return typeName(t.Columns[i].Type)
	}
	return "Nullable(" + typeName(t.Columns[i].Type) + ")"
}

func (e *Engine) types(ctx context.Context, table settings.TableName) (map[string]string, error) {
	return e.pairs(ctx, "SELECT name, type FROM "+columnsOf(table))
}

func columnsOf(table settings.TableName) string {
	return fmt.Sprintf("system.columns WHERE database = %s AND table = %s", literal(table.Schema), literal(table.Name))
}

// alter returns when every replica has done it.
func (e *Engine) alter(ctx context.Context, table settings.TableName, action string) error {
	return e.exec(ctx, "ALTER TABLE "+qualified(table)+" "+action+" SETTINGS alter_sync = 2, mutations_sync = 2")
}

// Look implements warehouse.Engine.
func (e *Engine) Look(ctx context.Context, table settings.TableName) (exists, ours bool, _ error) {
	delete(e.viewed, table)
	table, err := e.locate(ctx, table)
	if err != nil {
		return false, false, err
	}
	types, err := e.types(ctx, table)
	return len(types) > 0, types[position] != "", err
}

// ensureDatabase asks first, because even IF NOT EXISTS needs the right to create one.
func (e *Engine) ensureDatabase(ctx context.Context, name string) error {
	if found, err := e.pairs(ctx, "SELECT name, engine FROM system.databases WHERE name = "+literal(name)); len(found) > 0 || err != nil {
		return err
	}
	return e.exec(ctx, "CREATE DATABASE IF NOT EXISTS "+identifier(name))
}

func (e *Engine) create(ctx context.Context, t *warehouse.Table) error {
	columns := names(t)
	for i := range columns {
		columns[i] += " " + declaration(t, i)
	}
	if err := e.ensureDatabase(ctx, t.Name.Schema); err != nil {
		return err
	}
	return e.exec(ctx, createSQL(qualified(t.Name), t, append(columns, position+" String", inherited+" String", deleted+" UInt8", version+" UInt256")))
}

func createSQL(name string, t *warehouse.Table, definitions []string) string {
	parameters := version + ", " + deleted
	if t.Soft {
		parameters = version
	}
	return fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s) ENGINE = ReplacingMergeTree(%s) ORDER BY (%s)", name, strings.Join(definitions, ", "), parameters, keyList(t))
}

// Ensure implements warehouse.Engine.
func (e *Engine) Ensure(ctx context.Context, t *warehouse.Table) error {
	return e.reshape(ctx, t, func(rows *warehouse.Table) error { return e.ensure(ctx, rows) })
}

func (e *Engine) ensure(ctx context.Context, t *warehouse.Table) error {
	types, err := e.types(ctx, t.Name)
	if err == nil && len(types) == 0 {
		// Another process may be making it from another shape.
		if err = e.create(ctx, t); err == nil {
			types, err = e.types(ctx, t.Name)
		}
	}
	if err == nil {
		err = e.learnYears(ctx)
	}
	retypesKey := false
	for i := 0; i < len(t.Columns) && err == nil; i++ {
		c, wanted := &t.Columns[i], declaration(t, i)
		narrows := c.Erased && types[c.Name] != wanted && (types[c.Name] == "String" || types[c.Name] == "Nullable(String)")
		if isWider(types[c.Name], c.Type) && !narrows {
			continue
		}
		if slices.Contains(t.Key, i) && (narrows || types[c.Name] == "Int64" && c.Type.Kind == warehouse.Decimal) {
			retypesKey = true
			continue
		}
		action, initial := "MODIFY COLUMN", ""
		if types[c.Name] == "" {
			action = "ADD COLUMN IF NOT EXISTS"
			if initial, err = e.initial(c, types); err != nil {
				return err
			}
		}
		err = e.alter(ctx, t.Name, fmt.Sprintf("%s %s %s%s", action, identifier(c.Name), wanted, initial))
	}
	if err != nil || !retypesKey {
		return err
	}
	return e.retypeKey(ctx, t, func(from, to string, columns []string) error { return e.copyRows(ctx, from, to, columns, "1") })
}

// initial is what the parts that lack a new column show for it.
func (e *Engine) initial(c *warehouse.Column, types map[string]string) (string, error) {
	if twin := slices.IndexFunc(c.Twins, func(twin string) bool { return types[twin] != "" }); twin >= 0 {
		return " DEFAULT " + identifier(c.Twins[twin]), nil
	}
	if c.Default == nil {
		return "", nil
	}
	value, err := e.expression(c, c.Default)
	return " DEFAULT " + value, err
}
