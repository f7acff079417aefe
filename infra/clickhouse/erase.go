package clickhouse

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/infra/internal/secretsql"
	"github.com/rowferry/rowferry/poller/warehouse"
)

func exposes(s warehouse.Secret) string {
	d := secretsql.Dialect{Column: identifier(s.Name), StartsWith: "startsWith", Matches: "match", InheritsNothing: inherited + " = ''", Literal: literal}
	d.Text = "ifNull(toString(" + d.Column + "), '')"
	if d.Length = "lengthUTF8(" + d.Text + ")"; s.Type.Kind == warehouse.Bytes {
		d.Length = "length(" + d.Text + ")"
	}
	return d.Exposes(s)
}

// Exposed reads without FINAL, since replaced and deleted rows stay until their parts merge.
func (e *Engine) Exposed(ctx context.Context, t *warehouse.Table, s warehouse.Secret) (highest string, found bool, _ error) {
	t, err := e.stored(ctx, t)
	if err != nil {
		return "", false, err
	}
	types, err := e.types(ctx, t.Name)
	if err != nil || types[position] == "" || types[s.Name] == "" {
		return "", false, err
	}
	rows, err := e.pairs(ctx, fmt.Sprintf("SELECT 'highest', max(%s) FROM %s WHERE %s HAVING count() > 0", position, qualified(t.Name), exposes(s)))
	highest, found = rows["highest"]
	return highest, found, err
}

// Erase implements warehouse.Engine. It uses mutations, since a plain DELETE only marks rows.
func (e *Engine) Erase(ctx context.Context, t *warehouse.Table, erasure warehouse.Erasure) error {
	return e.reshape(ctx, t, func(rows *warehouse.Table) error { return e.erase(ctx, rows, erasure) })
}

func (e *Engine) erase(ctx context.Context, t *warehouse.Table, erasure warehouse.Erasure) error {
	types, err := e.types(ctx, t.Name)
	if err != nil || types[position] == "" {
		return err
	}
	erasure.Secrets = slices.DeleteFunc(slices.Clone(erasure.Secrets), func(s warehouse.Secret) bool { return types[s.Name] == "" })
	// A history's exposed keys are found by columns that are about to be NULL. Another table may be copied, once its columns are done.
	steps := []func(context.Context, *warehouse.Table, warehouse.Erasure, map[string]string) error{e.eraseColumns, e.eraseKeys}
	if t.Log {
		slices.Reverse(steps)
	}
	for _, step := range steps {
		if err := step(ctx, t, erasure, types); err != nil {
			return err
		}
	}
	return e.dropCopies(ctx, t)
}

func (e *Engine) eraseColumns(ctx context.Context, t *warehouse.Table, erasure warehouse.Erasure, types map[string]string) error {
	defaults, err := e.pairs(ctx, "SELECT name, default_kind FROM "+columnsOf(t.Name))
	if err != nil {
		return err
	}
	var updates, undefaults, changes []string
	for _, s := range erasure.Secrets {
		if slices.ContainsFunc(t.Key, func(i int) bool { return t.Columns[i].Name == s.Name }) {
			continue
		}
		name, wanted, exposed := identifier(s.Name), "Nullable("+typeName(s.Type)+")", exposes(s)+" AND "+position+" <= "+literal(erasure.Through)
		if defaults[s.Name] != "" {
			undefaults = append(undefaults, "MODIFY COLUMN "+name+" REMOVE DEFAULT")
		}
		if s.Drop {
			changes = append(changes, "DROP COLUMN IF EXISTS "+name)
			continue
		}
		if updates = append(updates, fmt.Sprintf("%s = if(%s, NULL, %[1]s)", name, exposed)); types[s.Name] != wanted && s.Allowed == nil {
			changes = append(changes, "MODIFY COLUMN "+name+" "+wanted)
		}
	}
	if updates != nil {
		// This also writes the column into the parts that only show its default.
		updates = []string{"UPDATE " + strings.Join(updates, ", ") + " WHERE 1"}
	}
	for _, action := range slices.Concat(updates, undefaults, changes) {
		if err := e.alter(ctx, t.Name, action); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) eraseKeys(ctx context.Context, t *warehouse.Table, erasure warehouse.Erasure, types map[string]string) error {
	ofKey := secretsql.OfKey(erasure.Secrets, exposes)
	if ofKey == "" {
		return nil
	}
	exposed, replaced := fmt.Sprintf("(%s) AND %s <= %s", ofKey, position, literal(erasure.Through)), erasure.Replaced(t)
	if t.Log {
		exposed += " AND NOT startsWith(" + keyList(t) + ", '" + warehouse.ErasedKeyPrefix + "')"
	}
	// The new keys are the same when this is done again after a kill.
	keep := func(from, to string, columns []string) error {
		kept, values := exposed, slices.Clone(columns)
		if !erasure.KeepAll && !erasure.KeepDeleted {
			return nil
		} else if !erasure.KeepAll {
			kept += " AND " + deleted + " = 1"
		}
		for _, c := range replaced {
			values[slices.Index(columns, identifier(c.Name))] = fmt.Sprintf("concat('%s', %s, '_', toString(_rowferry_number))", warehouse.ErasedKeyPrefix, position)
		}
		return e.exec(ctx, fmt.Sprintf("INSERT INTO %s (%s) SELECT %s FROM (SELECT *, row_number() OVER (PARTITION BY %s ORDER BY %s) AS _rowferry_number FROM %s FINAL WHERE %s)",
			to, strings.Join(columns, ", "), strings.Join(values, ", "), position, keyList(t), from, kept))
	}
	if slices.ContainsFunc(replaced, func(c warehouse.Column) bool { return types[c.Name] != typeName(c.Type) }) {
		return e.retypeKey(ctx, t, func(from, to string, columns []string) error {
			if err := e.copyRows(ctx, from, to, columns, "NOT ("+exposed+")"); err != nil {
				return err
			}
			return keep(from, to, columns)
		})
	}
	columns, _, err := e.storedColumns(ctx, t)
	if err == nil {
		err = keep(qualified(t.Name), qualified(t.Name), columns)
	}
	if err != nil {
		return err
	}
	return e.alter(ctx, t.Name, "DELETE WHERE "+exposed)
}
