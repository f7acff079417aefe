package pg

import (
	"context"
	"fmt"

	"github.com/rowferry/rowferry/poller/internal/values"
)

// ColumnType is a column's atttypid and atttypmod.
type ColumnType struct {
	TypeID   uint32
	Modifier int32
}

// Types are the ones that some columns have, with all that those are built from.
type Types struct {
	declared map[ColumnType]string
	byOID    map[uint32]catalogType
	codecs   map[ColumnType]*values.Codec
	charset  *Charset
}

type catalogType struct {
	Name string
	// Base and Modifier are a domain's. Element is an array's.
	Base, Element uint32
	Modifier      int32
	Delimiter     string
	Labels        []string
}

// A type's name means something only if Postgres or an extension gave it.
const typesSQL = `WITH RECURSIVE reached (oid) AS (
	SELECT unnest($1::oid[]) UNION SELECT greatest(typbasetype, typelem) FROM pg_type JOIN reached USING (oid))
SELECT json_build_object(
	'declared', array(SELECT format_type(id, modifier) FROM unnest($1::oid[], $2::int[]) u (id, modifier)),
	'types', (SELECT json_object_agg(oid, json_build_object(
		'name', CASE WHEN typtype <> 'e' AND typinput <> 'array_in'::regproc AND (typnamespace = 'pg_catalog'::regnamespace
			OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e')) THEN typname END,
		'base', typbasetype::bigint, 'modifier', typtypmod, 'delimiter', typdelim,
		'element', CASE WHEN typinput = 'array_in'::regproc THEN typelem::bigint END,
		'labels', CASE WHEN typtype = 'e' THEN array(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) END))
		FROM pg_type t JOIN reached USING (oid)))`

// LoadTypes asks for those of the columns' types that it does not have yet.
func (t *Types) LoadTypes(ctx context.Context, db *Session, columns []LayoutColumn) error {
	if t.declared == nil {
		t.declared, t.byOID, t.codecs = map[ColumnType]string{}, map[uint32]catalogType{}, map[ColumnType]*values.Codec{}
	}
	var ids []uint32
	var modifiers []int32
	asked := map[ColumnType]bool{}
	for _, column := range columns {
		if _, known := t.declared[column.ColumnType]; !known && !asked[column.ColumnType] {
			asked[column.ColumnType] = true
			ids, modifiers = append(ids, column.TypeID), append(modifiers, column.Modifier)
		}
	}
	if ids == nil {
		return nil
	}
	answer := struct {
		Declared []string
		Types    map[uint32]catalogType
	}{Types: t.byOID}
	if err := db.Read(ctx, &answer, Query(typesSQL, ArrayOf(ids), ArrayOf(modifiers))); err != nil {
		return fmt.Errorf("reading the columns' types: %w", err)
	}
	for i, declared := range answer.Declared {
		t.declared[ColumnType{ids[i], modifiers[i]}] = declared
	}
	t.charset = db.Charset
	clear(t.codecs) // What they were made from may have been read anew.
	return nil
}

// codec is shared by all columns of a type, which matters with many tables. The modes never change.
func (t *Types) codec(column ColumnType, modes values.Modes) *values.Codec {
	if t.codecs[column] == nil {
		t.codecs[column] = new(values.ForPostgres(t.resolve(column), modes))
		if t.charset != nil {
			*t.codecs[column] = refusingBadBytes(*t.codecs[column], t.charset.name)
		}
	}
	return t.codecs[column]
}

// resolve looks through domains. A type that was dropped since is unknown, and goes out as its text.
func (t *Types) resolve(column ColumnType) values.PostgresType {
	known := t.byOID[column.TypeID]
	switch {
	case known.Base != 0:
		return t.resolve(ColumnType{known.Base, max(column.Modifier, known.Modifier)})
	case known.Element != 0:
		element := t.resolve(ColumnType{known.Element, column.Modifier})
		return values.PostgresType{Modifier: -1, Element: &element, Delimiter: (t.byOID[known.Element].Delimiter + ",")[0]}
	}
	return values.PostgresType{Name: known.Name, Modifier: column.Modifier, Labels: known.Labels}
}

// Base looks through domains, as the description of a query's result does.
func (t *Types) Base(column ColumnType) ColumnType {
	for known := t.byOID[column.TypeID]; known.Base != 0; known = t.byOID[known.Base] {
		column = ColumnType{known.Base, known.Modifier}
	}
	return column
}
