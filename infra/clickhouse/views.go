package clickhouse

import (
	"context"
	"fmt"
	"maps"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// A ReplacingMergeTree shows replaced and deleted rows unless it is read with FINAL. So the rows are in a table
// whose name has rowsPrefix, and readers get a view that adds FINAL. The tables of early releases have no view.
const rowsPrefix = warehouse.OwnPrefix + "rows_"

func rowsOf(name settings.TableName) settings.TableName {
	return settings.TableName{Schema: name.Schema, Name: rowsPrefix + name.Name}
}

// locate returns the table that has the rows, or is to have them.
func (e *Engine) locate(ctx context.Context, name settings.TableName) (settings.TableName, error) {
	if strings.HasPrefix(name.Name, warehouse.OwnPrefix) {
		return name, nil
	} else if e.viewed[name] {
		return rowsOf(name), nil
	}
	found, err := e.pairs(ctx, fmt.Sprintf("SELECT name, '1' FROM system.tables WHERE database = %s AND name IN (%s, %s) AND comment != %s",
		literal(name.Schema), literal(name.Name), literal(rowsOf(name).Name), literal(viewComment)))
	if e.viewed[name] = found[rowsOf(name).Name] != ""; found[name.Name] != "" && !e.viewed[name] {
		return name, err
	}
	return rowsOf(name), err
}

// stored is a table under the name that has its rows.
func (e *Engine) stored(ctx context.Context, t *warehouse.Table) (_ *warehouse.Table, err error) {
	own := *t
	own.Name, err = e.locate(ctx, t.Name)
	return &own, err
}

// reshape changes the table that has the rows, and then sees to its view, which keeps the columns that it was made with.
func (e *Engine) reshape(ctx context.Context, t *warehouse.Table, change func(*warehouse.Table) error) error {
	rows, err := e.stored(ctx, t)
	if err != nil {
		return err
	}
	if err := change(rows); err != nil || rows.Name == t.Name {
		return err
	}
	for {
		wanted, err := e.types(ctx, rows.Name)
		if err != nil || len(wanted) == 0 {
			return err
		}
		shown, err := e.types(ctx, t.Name)
		if err != nil {
			return err
		}
		if err := e.checkView(ctx, t.Name, len(shown) > 0); err != nil || maps.Equal(shown, wanted) {
			return err
		}
		create := "CREATE OR REPLACE VIEW "
		if len(shown) == 0 {
			create = "CREATE VIEW IF NOT EXISTS "
		}
		if err := e.exec(ctx, fmt.Sprintf("%s%s AS (SELECT * FROM %s FINAL) COMMENT %s", create, qualified(t.Name), qualified(rows.Name), literal(viewComment))); err != nil {
			return err
		}
		// Another process may have changed the table, and had its view replaced by this one.
		if now, err := e.types(ctx, rows.Name); err != nil || maps.Equal(now, wanted) {
			return err
		}
	}
}

// LacksView implements warehouse.Viewer.
func (e *Engine) LacksView(ctx context.Context, name settings.TableName) (bool, error) {
	if rows, err := e.locate(ctx, name); err != nil || rows == name {
		return false, err
	}
	found, err := e.describe(ctx, name)
	return found["View"] != viewComment, err
}

// describe gives the comment of a table or view, by its engine.
func (e *Engine) describe(ctx context.Context, name settings.TableName) (map[string]string, error) {
	return e.pairs(ctx, fmt.Sprintf("SELECT engine, comment FROM system.tables WHERE database = %s AND name = %s", literal(name.Schema), literal(name.Name)))
}

// viewComment tells apply's views from a user's. It is a stored format.
const viewComment = "rowferry apply replaces this view"

func (e *Engine) checkView(ctx context.Context, name settings.TableName, exists bool) error {
	if !exists {
		return nil
	}
	found, err := e.describe(ctx, name)
	if err == nil && len(found) > 0 && found["View"] != viewComment {
		return warehouse.Stopf("the warehouse has a table or view %s that apply did not make, where its view of %s belongs: rename it", name, rowsOf(name))
	}
	return err
}
