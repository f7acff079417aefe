package triggers

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/mysql"
)

func (m *mysqlEngine) scratchLog() mysqlLog { return m.log + "_w" }

func (m *mysqlEngine) scratchTables() []string {
	log := m.scratchLog()
	return []string{log.table("plain"), log.table("captured"), log.table("sample"), log.table("changes"), log.table("relay")}
}

func (m *mysqlEngine) scratch(ctx context.Context, listed *capture.Listed, rows int) (*scratch, error) {
	log, names, original := m.scratchLog(), m.scratchTables(), mysql.Identifier(listed.Name)
	for _, name := range names {
		if m.administered.tables[plainID(name)] != nil {
			return nil, fmt.Errorf("the table %s exists, and is not rowferry's: drop it, or choose another ROWFERRY_NAME", name)
		}
	}
	table := &mysql.Table{Layout: mysql.Layout{Name: listed.Name}}
	if err := mysql.Load(ctx, &m.admin, table); err != nil {
		return nil, err
	}
	var columns, stored []string
	for _, column := range table.Columns {
		if columns = append(columns, mysql.Identifier(column.Name)); !column.Generated {
			stored = append(stored, mysql.Identifier(column.Name))
		}
	}
	var matches string
	for _, name := range table.Key {
		matches += fmt.Sprintf(" AND c.%s = s.%[1]s", mysql.Identifier(name))
	}
	s := &scratch{keyed: matches != "", copies: [2]string{names[0], names[1]}}
	list, sample, drop := strings.Join(stored, ", "), names[2], "DROP TABLE IF EXISTS "+strings.Join(names, ", ")
	removal := []string{drop}
	s.remove = func(ctx context.Context) error {
		return m.apply(ctx, step{purpose: "running " + drop, statements: removal})
	}
	s.exec = func(ctx context.Context, sql string) error { return m.admin.Exec(ctx, sql) }
	s.statements = func(table, condition string) [3]string {
		chosen, join := fmt.Sprintf("%s s WHERE s.%s %s", sample, numberColumn, condition), ""
		if condition != allRows {
			join = fmt.Sprintf(" JOIN %s s ON s.%s %s%s", sample, numberColumn, condition, matches)
		}
		return [3]string{
			fmt.Sprintf("INSERT INTO %s (%s) SELECT %[2]s FROM %s", table, list, chosen),
			fmt.Sprintf("UPDATE %s c%s SET c.%s = c.%[3]s + 1", table, join, touchColumn),
			fmt.Sprintf("DELETE c FROM %s c%s", table, join),
		}
	}
	statements := []string{drop, log.create()[0], fmt.Sprintf("CREATE TABLE %s (PRIMARY KEY (%s)) COMMENT = '%s' SELECT ROW_NUMBER() OVER () AS %[2]s, t.* FROM (SELECT %[4]s FROM %[5]s LIMIT %[6]d) t",
		sample, numberColumn, capture.Comment, strings.Join(columns, ", "), original, rows)}
	for _, name := range s.copies {
		statements = append(statements, fmt.Sprintf("CREATE TABLE %s LIKE %s", name, original), fmt.Sprintf("ALTER TABLE %s ADD %s INT DEFAULT 0, COMMENT = '%s'", name, touchColumn, capture.Comment))
	}
	table.Name = s.copies[1]
	id := layoutID(&table.Layout)
	if comment, exists := m.access.procedures[log.table("record")]; m.calls(false) && (!exists || comment == capture.Comment) {
		id, statements, removal = callingID(&table.Layout), append(statements, log.createProcedure()...), append(removal, log.sql("DROP PROCEDURE IF EXISTS #record"))
	}
	for _, e := range mysqlEvents {
		statements = append(statements, log.createTrigger(mysqlTrigger{token: "00000000", layout: id, op: e.op}, &table.Layout))
	}
	if err := m.apply(ctx, step{purpose: "making scratch copies of " + listed.String(), statements: statements}); err != nil {
		return s, err
	}
	count, err := m.admin.Texts(ctx, "SELECT COUNT(*) FROM "+sample)
	if err == nil {
		s.rows = int(number([]byte(count[0][0])))
	}
	return s, err
}
