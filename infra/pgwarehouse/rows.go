package pgwarehouse

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowferry/rowferry/infra/internal/tabtext"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// Write copies the rows into a temporary table, and merges that.
func (e *Engine) Write(ctx context.Context, t *warehouse.Table, rows []*warehouse.Row) error {
	definition := fmt.Sprintf("%s, %s, %s text, %s boolean", list(t.Columns, "%s %s", ", "), positionDefinition, inherited, deleted)
	stage := "stage_" + hash(definition)
	sql := fmt.Sprintf("CREATE TEMPORARY TABLE IF NOT EXISTS %s (%s) ON COMMIT DELETE ROWS", stage, definition)
	if e.staged[stage] {
		sql = "TRUNCATE pg_temp." + stage
	}
	e.staged[stage] = true
	if err := e.exec(ctx, sql); err != nil {
		return err
	}
	if _, err := e.connection.CopyFrom(ctx, &copyText{rows: rows}, "COPY pg_temp."+stage+" FROM STDIN"); err != nil {
		return explain(err)
	}
	return e.exec(ctx, mergeSQL(t, "pg_temp."+stage, slices.ContainsFunc(rows, func(row *warehouse.Row) bool { return row.Deleted })))
}

func mergeSQL(t *warehouse.Table, stage string, deletes bool) string {
	key, columns := keyOf(t), list(t.Columns, "%[1]s", ", ")+", "+position+", "+inherited
	var rest []warehouse.Column
	for i, c := range t.Columns {
		if !slices.Contains(t.Key, i) || c.Type.Kind == warehouse.Decimal { // 1.0 and 1.00 are one key.
			rest = append(rest, c)
		}
	}
	if rest = append(rest, warehouse.Column{Name: position}, warehouse.Column{Name: inherited}); t.Soft {
		rest, columns = append(rest, warehouse.Column{Name: deleted}), columns+", "+deleted
	}
	keyList, sameKey, filter := list(key, "%[1]s", ", "), list(key, "t.%[1]s = s.%[1]s", " AND "), ""
	if hasDeletedKeys(t) {
		filter = fmt.Sprintf("WHERE NOT %s AND NOT EXISTS (SELECT FROM %s t WHERE %s AND t.%s > s.%[4]s)", deleted, deletedKeys(t.Name), sameKey, position)
	}
	// In the order of the key, neighbours share their pages.
	sql := fmt.Sprintf("INSERT INTO %s AS t (%s) SELECT %[2]s FROM %s s %s ORDER BY %s ON CONFLICT (%[5]s) DO UPDATE SET %s WHERE t.%s <= excluded.%[7]s",
		qualified(t.Name), columns, stage, filter, keyList, list(rest, "%[1]s = excluded.%[1]s", ", "), position)
	if !hasDeletedKeys(t) || !deletes {
		return sql
	}
	// Deletes come first, for the sake of any unique index that a user has added.
	return fmt.Sprintf(`DELETE FROM %[1]s t USING %[2]s s WHERE s.%[3]s AND %[4]s AND t.%[5]s <= s.%[5]s;
		INSERT INTO %[6]s AS t (%[7]s, %[5]s) SELECT %[7]s, %[5]s FROM %[2]s WHERE %[3]s
		ON CONFLICT (%[7]s) DO UPDATE SET %[5]s = excluded.%[5]s WHERE t.%[5]s < excluded.%[5]s; %[8]s`,
		qualified(t.Name), stage, deleted, sameKey, position, deletedKeys(t.Name), keyList, sql)
}

// copyText renders rows as they are sent.
type copyText struct {
	rows []*warehouse.Row
	text bytes.Buffer
}

func (c *copyText) Read(p []byte) (int, error) {
	for ; c.text.Len() < len(p) && len(c.rows) > 0; c.rows = c.rows[1:] {
		row, line := c.rows[0], c.text.AvailableBuffer()
		for _, value := range row.Values {
			if value == nil {
				line = tabtext.AppendNull(line)
			} else {
				line = tabtext.Append(line, value)
			}
		}
		if line = tabtext.Append(line, row.Position); row.Inherited == "" {
			line = tabtext.AppendNull(line)
		} else {
			line = tabtext.Append(line, row.Inherited)
		}
		c.text.Write(tabtext.EndRow(tabtext.Append(line, strconv.FormatBool(row.Deleted)[:1])))
	}
	return c.text.Read(p)
}

// Purge deletes instead of truncating, so that readers are not locked out.
func (e *Engine) Purge(ctx context.Context, t *warehouse.Table) error {
	below := fmt.Sprintf(" WHERE %s < %s", position, literal(t.Floor))
	if t.Soft {
		return e.exec(ctx, fmt.Sprintf("UPDATE %s SET %s = true%s AND NOT %[2]s", qualified(t.Name), deleted, below))
	}
	return e.exec(ctx, "DELETE FROM "+qualified(t.Name)+below+"; DELETE FROM "+deletedKeys(t.Name)+below)
}

// Select implements warehouse.Engine.
func (e *Engine) Select(ctx context.Context, t *warehouse.Table, query warehouse.Query, visit func(*warehouse.Row) error) error {
	arguments, err := keyArrays(t, query.Keys)
	if err != nil {
		return err
	}
	where := "true"
	if query.Keys != nil {
		var arrays []string
		for i := range t.Key {
			arrays = append(arrays, fmt.Sprintf("$%d::text[]", i+1))
		}
		where = fmt.Sprintf("(%s) IN (SELECT %s FROM unnest(%s) k (%[1]s))", list(keyOf(t), "%[1]s", ", "), list(keyOf(t), "k.%s::%s", ", "), strings.Join(arrays, ", "))
	}
	isDeleted := "false"
	if t.Soft {
		isDeleted = deleted
	}
	sql := fmt.Sprintf("SELECT %s, %s, %s, %s FROM %s WHERE %s", list(t.Columns, "%[1]s::text", ", "), position, inherited, isDeleted, qualified(t.Name), where)
	if query.Inheriting {
		sql += " AND " + inherited + " IS NOT NULL"
	} else if hasDeletedKeys(t) && query.Keys != nil {
		values := slices.Repeat([]string{"NULL"}, len(t.Columns))
		for _, i := range t.Key {
			values[i] = identifier(t.Columns[i].Name) + "::text"
		}
		sql += fmt.Sprintf(" UNION ALL SELECT %s, %s, NULL, true FROM %s WHERE %s", strings.Join(values, ", "), position, deletedKeys(t.Name), where)
	}
	var row warehouse.Row
	return e.query(ctx, func(values [][]byte) error {
		own := values[len(t.Columns):]
		row = warehouse.Row{Values: values[:len(t.Columns)], Position: string(own[0]), Inherited: string(own[1]), Deleted: string(own[2]) == "t"}
		return visit(&row)
	}, sql, arguments...)
}

// keyArrays gives an array for each column of the key.
func keyArrays(t *warehouse.Table, keys [][][]byte) (arrays []string, _ error) {
	types, column := pgtype.NewMap(), make([]string, len(keys))
	for place := 0; place < len(t.Key) && len(keys) > 0; place++ {
		for i, key := range keys {
			column[i] = string(key[place])
		}
		array, err := types.Encode(pgtype.TextArrayOID, pgtype.TextFormatCode, column, nil)
		if err != nil {
			return nil, err
		}
		arrays = append(arrays, string(array))
	}
	return arrays, nil
}
