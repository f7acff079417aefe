package pg

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// grantedSQL lists the columns that a role may read, of each table that it may not read whole.
const grantedSQL = `SELECT json_object_agg(c.oid, array(SELECT attnum FROM pg_attribute
	WHERE attrelid = c.oid AND NOT attisdropped AND usable AND has_column_privilege(r.oid, c.oid, attnum, 'SELECT')))
FROM pg_class c LEFT JOIN pg_roles r ON rolname = $1, has_schema_privilege(r.oid, relnamespace, 'USAGE') usable
WHERE c.oid = ANY ($2::oid[]) AND (usable AND has_table_privilege(r.oid, c.oid, 'SELECT')) IS NOT TRUE`

// Unreadable returns the IDs of the tables of which a role may not read all that a snapshot needs.
func Unreadable(ctx context.Context, db *Session, s *settings.Settings, role, publication string, ids []string) (unreadable []string, _ error) {
	granted := map[string][]int{}
	if err := db.Read(ctx, &granted, Query(grantedSQL, role, ArrayOf(ids))); err != nil {
		return nil, fmt.Errorf("checking the user's rights: %w", err)
	}
	if ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return granted[id] == nil }); len(ids) == 0 {
		return nil, nil
	}
	cat, err := LoadCatalog(ctx, db, publication, ids)
	if err != nil {
		return nil, err
	}
	encoder := NewEncoder(s, "", poller.Discard(), "")
	for _, table := range cat.Tables {
		needed := []int{tupleID.number, tableOID.number}
		if key := table.chunkKey(); key != nil {
			needed = slices.Clone(key.Columns)
		}
		definition := Captured{WholeRows: true}.definePresent(s, cat, table)
		compiled, err := encoder.Compile(definition) // Another check reports a setting that does not apply.
		for i, column := range definition.Columns {
			if err != nil || compiled.Reads(i) {
				needed = append(needed, column.Number)
			}
		}
		if slices.ContainsFunc(needed, func(number int) bool { return !slices.Contains(granted[table.ID], number) }) {
			unreadable = append(unreadable, table.ID)
		}
	}
	return unreadable, nil
}
