package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// tablesPerTransaction keeps a change of the publication from filling the server's lock table, which would fail other sessions too.
const tablesPerTransaction = 500

func tableList(tables []*capture.Listed) string {
	var names []string
	for _, table := range tables {
		names = append(names, "ONLY "+pg.TableIdentifier(table.TableName))
	}
	return strings.Join(names, ", ")
}

// transactions bring the publication in line. Only one that is marked is ours to shrink and to drop.
func (p *plan) transactions(marked bool) (all [][]string) {
	name, additions := pg.Identifier(p.publication), p.additions
	if p.Publication == nil {
		options, tables := "publish_via_partition_root = true", ""
		if p.version >= 18 {
			options += ", publish_generated_columns = stored"
		}
		if first := min(len(additions), tablesPerTransaction); first > 0 {
			tables, additions = " FOR TABLE "+tableList(additions[:first]), additions[first:]
		}
		all = [][]string{{fmt.Sprintf("CREATE PUBLICATION %s%s WITH (%s)", name, tables, options)}}
		if marked {
			all[0] = append(all[0], fmt.Sprintf("COMMENT ON PUBLICATION %s IS '%s'", name, capture.Comment))
		}
	}
	for some := range slices.Chunk(additions, tablesPerTransaction) {
		all = append(all, []string{fmt.Sprintf("ALTER PUBLICATION %s ADD TABLE %s", name, tableList(some))})
	}
	added := len(all)
	for some := range slices.Chunk(p.removals, tablesPerTransaction) {
		all = append(all, []string{fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", name, tableList(some))})
	}
	if added > 0 && len(all) > added { // A table may take the place of its partitions, at one moment.
		all = slices.Replace(all, added-1, added+1, slices.Concat(all[added], all[added-1]))
	}
	return all
}

// tryPublication asks the server by trying, since who may publish what differs between providers.
func (s *Source) tryPublication(ctx context.Context, p *plan) error {
	for i, sql := range p.transactions(true) {
		if i > 0 && p.Publication == nil {
			sql = slices.Insert(sql, 0, "CREATE PUBLICATION "+pg.Identifier(p.publication))
		}
		if err := s.alterPublication(ctx, append(sql, "ROLLBACK AND CHAIN")); err != nil {
			return err
		}
	}
	return nil
}

// dropPublication first removes all but one transaction's worth of its tables.
func (s *Source) dropPublication(ctx context.Context, name string) error {
	var tables []string
	if err := s.admin.Read(ctx, &tables, pg.Query(`SELECT json_agg('ONLY ' || prrelid::regclass) FROM pg_publication_rel
		WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = $1)`, name)); err != nil {
		return fmt.Errorf("listing the tables of the publication %s: %w", name, err)
	}
	for some := range slices.Chunk(tables[min(len(tables), tablesPerTransaction):], tablesPerTransaction) {
		if err := s.alterPublication(ctx, []string{fmt.Sprintf("ALTER PUBLICATION %s DROP TABLE %s", pg.Identifier(name), strings.Join(some, ", "))}); err != nil {
			return err
		}
	}
	return s.alterPublication(ctx, []string{"DROP PUBLICATION IF EXISTS " + pg.Identifier(name)})
}

// alterPublication waits only briefly for its locks, since other sessions would queue behind it.
func (s *Source) alterPublication(ctx context.Context, sql []string) error {
	statements := []pg.Statement{pg.Query("SET LOCAL lock_timeout = '5s'")}
	for _, text := range sql {
		statements = append(statements, pg.Query(text))
	}
	switch err := s.admin.Exec(ctx, statements...); {
	case pg.HasState(err, pg.InsufficientPrivilege):
		return fmt.Errorf("the database user may not publish these tables (%w): set ROWFERRY_ADMIN_SOURCE to their owner, or have a DBA run what `rowferry setup --print` shows", err)
	case pg.HasState(err, pg.LockNotAvailable):
		return fmt.Errorf("a table is locked by a schema change or a vacuum: run setup again later (%w)", err)
	case err != nil:
		return fmt.Errorf("changing the publication %s: %w", s.settings.PublicationName, err)
	}
	return nil
}
