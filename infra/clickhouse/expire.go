package clickhouse

import (
	"context"
	"fmt"

	"github.com/rowferry/rowferry/poller/warehouse"
)

// Expire implements warehouse.Expirer. A delete goes part by part, so the versions that
// a deletion hides go first, in one of their own. Otherwise a reader or a kill could find them uncovered.
func (e *Engine) Expire(ctx context.Context, t *warehouse.Table, below string) error {
	t, err := e.stored(ctx, t)
	if err != nil {
		return err
	}
	table, key := qualified(t.Name), keyList(t)
	old := fmt.Sprintf("%s < %s", position, literal(below))
	deletions := fmt.Sprintf("%s AND %s = 1", old, deleted)
	if found, err := e.pairs(ctx, "SELECT 1, 1 FROM "+table+" WHERE "+deletions+" LIMIT 1"); len(found) == 0 {
		return err
	}
	wasDeleted := fmt.Sprintf("(%s) IN (SELECT %[1]s FROM %s WHERE %s)", key, table, deletions)
	hidden := fmt.Sprintf("%s AND %s = 0 AND %s AND (%s) NOT IN (SELECT %[4]s FROM %s FINAL WHERE %[3]s)", old, deleted, wasDeleted, key, table)
	// A replicated table takes a subquery only with this setting. It is safe here, since no row below the position is written any more.
	if err := e.exec(ctx, "DELETE FROM "+table+" WHERE "+hidden+" SETTINGS allow_nondeterministic_mutations = 1"); err != nil {
		return err
	}
	return e.exec(ctx, "DELETE FROM "+table+" WHERE "+deletions)
}
