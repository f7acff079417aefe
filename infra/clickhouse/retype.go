package clickhouse

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// copyPrefix starts the names of a table's copies.
func copyPrefix(t *warehouse.Table) string {
	return fmt.Sprintf("_rowferry_copy_%.8x_", sha256.Sum256([]byte(t.Name.Name)))
}

func newCopyName(t *warehouse.Table) string {
	return qualified(settings.TableName{Schema: t.Name.Schema, Name: copyPrefix(t) + strings.ToLower(rand.Text()[:8])})
}

// storedColumns returns the quoted names of the columns that an insert takes, and their definitions with the key's types as t has them.
func (e *Engine) storedColumns(ctx context.Context, t *warehouse.Table) (names, definitions []string, _ error) {
	err := e.query(ctx, "SELECT name, type FROM "+columnsOf(t.Name)+" AND default_kind IN ('', 'DEFAULT') ORDER BY position", 2, func(values [][]byte) error {
		name, kind := string(values[0]), string(values[1])
		if at := slices.IndexFunc(t.Key, func(i int) bool { return t.Columns[i].Name == name }); at >= 0 {
			kind = declaration(t, t.Key[at])
		}
		names, definitions = append(names, identifier(name)), append(definitions, identifier(name)+" "+kind)
		return nil
	})
	return names, definitions, err
}

// retypeKey replaces a table by a copy, since a key's type cannot be altered. Readers see one or the other, whole.
func (e *Engine) retypeKey(ctx context.Context, t *warehouse.Table, fill func(from, to string, columns []string) error) error {
	columns, definitions, err := e.storedColumns(ctx, t)
	if err != nil {
		return err
	}
	table, other := qualified(t.Name), newCopyName(t)
	if err := e.exec(ctx, createSQL(other, t, definitions)); err != nil {
		return err
	}
	if err := fill(table, other, columns); err != nil {
		return err
	}
	if err := e.exec(ctx, "EXCHANGE TABLES "+table+" AND "+other); err != nil {
		return err
	}
	// Another process may have written to the old one meanwhile.
	if err := fill(other, table, columns); err != nil {
		return err
	}
	return e.dropCopies(ctx, t)
}

func (e *Engine) copyRows(ctx context.Context, from, to string, columns []string, where string) error {
	return e.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s WHERE %s", to, strings.Join(columns, ", "), from, where))
}

// dropCopies includes those that a killed process left.
func (e *Engine) dropCopies(ctx context.Context, t *warehouse.Table) error {
	copies, err := e.pairs(ctx, fmt.Sprintf("SELECT name, '' FROM system.tables WHERE database = %s AND startsWith(name, %s)", literal(t.Name.Schema), literal(copyPrefix(t))))
	for name := range copies {
		if err == nil {
			err = e.exec(ctx, "DROP TABLE IF EXISTS "+qualified(settings.TableName{Schema: t.Name.Schema, Name: name})+" SYNC")
		}
	}
	return err
}
