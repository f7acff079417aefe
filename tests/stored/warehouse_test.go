package stored

import (
	"encoding/hex"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// warehouse is an empty one. Its SQL calls its schema mart.
type warehouse struct {
	url  string
	exec func(sql string)
	// column gives the values of a query with one, in which FINAL counts only on ClickHouse.
	column func(sql string) []string
	dump   func() []string
}

var warehouses = map[string]func(*testing.T) warehouse{"postgres": postgresWarehouse, "clickhouse": clickHouseWarehouse}

func postgresWarehouse(t *testing.T) warehouse {
	db := testbed.NewDatabase(t)
	return warehouse{
		url: db.URL, exec: func(sql string) { inPostgres(t, db).exec(sql) }, dump: func() []string { return []string{dumpPostgres(t, db)} },
		column: func(sql string) []string { return testbed.Column[string](t, db, strings.ReplaceAll(sql, " FINAL", "")) },
	}
}

func clickHouseWarehouse(t *testing.T) warehouse {
	db := testbed.NewClickHouse(t)
	w := warehouse{url: db.URL, column: func(sql string) []string {
		return strings.FieldsFunc(db.Query(t, strings.ReplaceAll(sql, "mart", db.Name)), func(r rune) bool { return r == '\n' })
	}}
	w.exec = func(sql string) { w.column(sql) }
	texts := func(expression, from string) (all []string) {
		for _, line := range w.column("SELECT hex(" + expression + ") FROM " + from) {
			text, err := hex.DecodeString(line)
			testbed.Must(t, err)
			all = append(all, strings.ReplaceAll(string(text), db.Name, "mart"))
		}
		return all
	}
	w.dump = func() []string {
		const tables = "system.tables WHERE database = 'mart'"
		statements := append([]string{"CREATE DATABASE mart"}, texts("create_table_query", tables+" ORDER BY engine")...)
		for _, table := range texts("name", tables+" AND engine != 'View'") {
			from := "mart." + table
			if strings.HasPrefix(table, "_rowferry_") && !strings.HasPrefix(table, "_rowferry_rows_") { // Of the others, FINAL would hide the deleted rows.
				from += " FINAL"
			}
			if rows := texts("formatRowNoNewline('Values', *)", from); rows != nil {
				statements = append(statements, "INSERT INTO mart."+table+" VALUES "+strings.Join(rows, ", "))
			}
		}
		return statements
	}
	return w
}

// recordWarehouse stops in the middle of a stream. What is unread has a new column, and a deleted row's first event again.
func recordWarehouse(t *testing.T, engine string, w warehouse) {
	f := fixture{Settings: []string{"WAREHOUSE_HISTORY_TABLES=public.items"}}
	if engine == "postgres" {
		f.Settings = append(f.Settings, "WAREHOUSE_SCHEMA=mart")
	}
	db := testbed.NewDatabase(t)
	db.Exec(t, "CREATE TABLE items (id int PRIMARY KEY, name text); INSERT INTO items VALUES (1, 'gone'), (2, 'old'), (3, 'kept')")
	p := harness.New(t, pipelineName, db.URL, f.Settings...).Set("WAREHOUSE="+w.url, "SLOT_NAME="+db.Name).Ready()
	p.Must("apply", "--once")
	db.Exec(t, "DELETE FROM items WHERE id = 1")
	p.Drain()
	p.Must("apply", "--once")
	f.Restore = w.dump()

	db.Exec(t, "ALTER TABLE items ADD COLUMN size int DEFAULT 7; UPDATE items SET name = 'new' WHERE id = 2; INSERT INTO items VALUES (4, 'unread', 8)")
	p.Drain()
	stream := read(t, p.StreamFile())
	write(t, p.StreamFile(), stream+stream[:strings.IndexByte(stream, '\n')+1])
	f.save(p, "warehouse", engine)
}

func TestAWarehouseGoesOnFromItsPlaceInTheStream(t *testing.T) {
	eachFixture(t, "warehouse", func(t *testing.T, engine string, f fixture) {
		w := warehouses[engine](t)
		p := harness.New(t, pipelineName, "postgres://127.0.0.1:1/never-asked", "WAREHOUSE="+w.url)
		f.unpack(p, nil)
		for _, statement := range f.Restore {
			w.exec(strings.ReplaceAll(statement, home, p.Dir))
		}
		// A reader that began again would stop at the first line.
		stream := read(t, p.StreamFile())
		end := strings.IndexByte(stream, '\n')
		write(t, p.StreamFile(), strings.Repeat("?", end)+stream[end:])

		p.Must("apply", "--once")
		same(t, []string{"2 new 7", "3 kept 7", "4 unread 8"}, w.column("SELECT concat(id, ' ', name, ' ', size) FROM mart.items FINAL ORDER BY id"))
		same(t, []string{"r", "r", "r", "d", "u", "c"}, w.column("SELECT _rowferry_op FROM mart.items__history FINAL ORDER BY _rowferry_position"))

		if engine == "clickhouse" && len(w.column("SHOW TABLES FROM mart LIKE '%rows_items'")) == 0 { // It gets a view, as the manual says.
			w.exec("RENAME TABLE mart.items TO mart._rowferry_rows_items")
			write(t, p.StreamFile(), read(t, p.StreamFile())+stream[:end+1])
			p.Must("apply", "--once")
			same(t, []string{"2", "3", "4"}, w.column("SELECT id FROM mart.items ORDER BY id"))
		}
	})
}
