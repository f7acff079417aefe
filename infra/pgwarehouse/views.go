package pgwarehouse

import (
	"context"
	"errors"
	"slices"

	"github.com/rowferry/rowferry/poller/warehouse"
)

// viewsSQL finds the views that need some columns of a table, or its key, and the views on those, each after all that it needs.
// It gives the statements that make each again as it is.
const viewsSQL = `
WITH RECURSIVE needing (oid, depth) AS (
	SELECT ev_class, 1 FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid
	WHERE refclassid = 'pg_class'::regclass AND refobjid = $1::text::regclass AND refobjsubid IN (SELECT attnum FROM pg_attribute WHERE attrelid = refobjid AND $2::jsonb ? attname::text)
		OR refclassid = 'pg_constraint'::regclass AND refobjid IN (SELECT oid FROM pg_constraint WHERE conrelid = $1::text::regclass)
	UNION
	SELECT ev_class, depth + 1 FROM needing n JOIN pg_depend ON refclassid = 'pg_class'::regclass AND refobjid = n.oid
		JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND r.oid = objid WHERE ev_class <> n.oid AND depth < 100
)
SELECT name, concat_ws('; ',
	format('CREATE VIEW %s %s AS %s', name, 'WITH (' || array_to_string(reloptions, ', ') || ')', rtrim(pg_get_viewdef(c.oid), ';')),
	format('ALTER VIEW %s OWNER TO %s', name, relowner::regrole),
	format('COMMENT ON VIEW %s IS %L', name, obj_description(c.oid, 'pg_class')),
	(SELECT string_agg(format('COMMENT ON COLUMN %s.%I IS %L', name, attname, col_description(c.oid, attnum)), '; ') FROM pg_attribute WHERE attrelid = c.oid AND col_description(c.oid, attnum) IS NOT NULL),
	(SELECT string_agg(format('ALTER VIEW %s ALTER %I SET DEFAULT %s', name, attname, pg_get_expr(adbin, adrelid)), '; ') FROM pg_attrdef JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum) WHERE adrelid = c.oid),
	(SELECT string_agg(pg_get_triggerdef(oid), '; ') FROM pg_trigger WHERE tgrelid = c.oid),
	(SELECT string_agg(pg_get_ruledef(oid), ' ') FROM pg_rewrite WHERE ev_class = c.oid AND rulename <> '_RETURN'),
	(SELECT string_agg(format('REVOKE ALL ON %s FROM %s', name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END), '; ') FROM pg_default_acl, aclexplode(defaclacl)),
	(SELECT string_agg(format('GRANT %s %s ON %s TO %s %s', privilege_type, columns, name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), '; ')
		FROM (SELECT '', coalesce(relacl, acldefault('r', relowner)) UNION ALL SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = c.oid) a (columns, acl), aclexplode(acl)))
FROM (SELECT oid, max(depth) AS depth FROM needing GROUP BY oid) n JOIN pg_class c USING (oid), format('%s.%I', relnamespace::regnamespace, relname) name
WHERE relkind = 'v' ORDER BY depth, name`

// alterUnderViews runs statements that change the types of these columns, or the key. Postgres refuses
// that while a view needs them, so such views are made again in the same transaction.
func (e *Engine) alterUnderViews(ctx context.Context, table string, columns []string, sql string) error {
	err := e.exec(ctx, "SAVEPOINT altering; "+sql+"; RELEASE altering")
	if !errors.As(err, new(*warehouse.StopError)) {
		return err
	}
	if err := e.exec(ctx, "ROLLBACK TO altering; RELEASE altering"); err != nil {
		return err
	}
	var views [][2]string
	if err := e.query(ctx, func(values [][]byte) error {
		views = append(views, [2]string{string(values[0]), string(values[1])})
		return nil
	}, viewsSQL, table, asJSON(columns)); err != nil {
		return err
	}
	inTheWay := func(view string, cause error) error {
		if e.connection.IsClosed() {
			return cause
		}
		return warehouse.Stopf("%s must change, and the view %s cannot follow it (%s): drop the view, and make it again once the table has changed", table, view, cause.Error())
	}
	for _, view := range slices.Backward(views) {
		if err := e.exec(ctx, "DROP VIEW "+view[0]); err != nil {
			return inTheWay(view[0], err)
		}
	}
	if err := e.exec(ctx, sql); err != nil {
		return err
	}
	for _, view := range views {
		if err := e.exec(ctx, view[1]); err != nil {
			return inTheWay(view[0], err)
		}
	}
	return nil
}
