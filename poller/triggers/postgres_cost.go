package triggers

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/shared/settings"
)

func (p *postgresEngine) scratchSchema() postgresSchema { return p.schema + "_cost" }

func (p *postgresEngine) scratch(ctx context.Context, listed *capture.Listed, rows int) (*scratch, error) {
	schema := p.scratchSchema()
	status, err := p.schemaStatus(ctx, schema)
	if err != nil {
		return nil, err
	}
	if status.Exists && !status.Ours {
		return nil, fmt.Errorf("the schema %s exists, and is not rowferry's: choose another ROWFERRY_NAME", schema)
	}
	catalog, err := pg.LoadCatalog(ctx, &p.admin, "", []string{listed.ID})
	if err != nil {
		return nil, err
	}
	table := catalog.Table(listed.ID)
	if table == nil {
		return nil, fmt.Errorf("the table %s no longer exists", listed)
	}
	var columns []string
	for _, column := range table.Columns {
		if !column.Dropped && column.Generated == "" {
			columns = append(columns, pg.Identifier(column.Name))
		}
	}
	var matches string
	for _, number := range table.KeyNumbers() {
		matches += fmt.Sprintf(" AND c.%s = s.%[1]s", pg.Identifier(table.Columns[number-1].Name))
	}
	list, sample, drop := strings.Join(columns, ", "), schema.sql("@.sample"), schema.sql(`DROP SCHEMA IF EXISTS @ CASCADE`)
	s := &scratch{keyed: matches != "", copies: [2]string{schema.sql("@.plain"), schema.sql("@.captured")}}
	statements := append(append([]string{drop}, schema.create()...),
		fmt.Sprintf("CREATE TABLE %s AS SELECT row_number() OVER () AS %s, * FROM (SELECT * FROM %s LIMIT %d) rows", sample, numberColumn, table.From(), rows),
		fmt.Sprintf("ALTER TABLE %s ADD PRIMARY KEY (%s)", sample, numberColumn), "ANALYZE "+sample)
	for _, name := range s.copies {
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s (LIKE %s INCLUDING ALL EXCLUDING IDENTITY EXCLUDING DEFAULTS, %s int DEFAULT 0)", name, pg.TableIdentifier(table.TableName), touchColumn))
	}
	statements = append(statements, schema.createTriggers(settings.TableName{Schema: string(schema), Name: "captured"}, false)...)
	if err := p.apply(ctx, step{purpose: "making scratch copies of " + listed.String(), statements: statements}); err != nil {
		return nil, err
	}
	s.remove = func(ctx context.Context) error {
		return p.apply(ctx, step{purpose: "running " + drop, statements: []string{drop}})
	}
	// A statement goes alone, as an application's would.
	s.exec = func(ctx context.Context, sql string) error {
		return pg.WithoutValues(p.admin.Conn.Exec(ctx, sql).Close())
	}
	s.statements = func(table, condition string) [3]string {
		chosen, from, using := fmt.Sprintf("%s s WHERE s.%s %s", sample, numberColumn, condition), "", ""
		if condition != allRows {
			from, using = " FROM "+chosen+matches, " USING "+chosen+matches
		}
		return [3]string{
			fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s", table, list, chosen),
			fmt.Sprintf("UPDATE %s c SET %s = c.%[2]s + 1%s", table, touchColumn, from),
			fmt.Sprintf("DELETE FROM %s c%s", table, using),
		}
	}
	return s, p.admin.Read(ctx, &s.rows, pg.Query("SELECT count(*) FROM "+sample))
}
