package triggers

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// reader makes a role with pg_read_all_data.
func (r *rig) reader() (name string, pool *sql.DB) {
	if r.postgres.Server.Version < 14 {
		r.t.Skip("the role came with Postgres 14")
	}
	name, _, pool = r.account("analyst")
	r.exec("GRANT pg_read_all_data TO " + name)
	return name, pool
}

// forge tries what a reader can reach in the log's schema. It does not matter whether the server refuses.
func (r *rig) forge(pool *sql.DB) {
	for _, statement := range []string{
		`SELECT @.record('items', @.layout('items'), 'c', (7, 'false')::items, (7, 'false')::items, 0)`,
		`SELECT @.record('items', @.layout('items'), 't', 0, 0, 0)`,
		`CREATE TEMP TABLE items (LIKE public.items); CREATE TRIGGER t AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION @.never();
			SELECT @.record('public.items', @.layout('public.items'), 'c', (7, 'false')::items, (7, 'false')::items, 0); INSERT INTO items VALUES (7, 'false'); DROP TABLE items`,
	} {
		_, _ = pool.ExecContext(r.t.Context(), strings.ReplaceAll(statement, "@.", r.log("")))
	}
}

func TestAReaderOfAllDataCannotForgeAChange(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items)
	name, pool := r.reader()
	r.forge(pool)
	r.expect()
	// Nor does a right to one kind of write lead to another.
	r.exec("GRANT DELETE ON items TO " + name)
	r.forge(pool)
	r.expect()
}

func TestTheRealWritesOfSuchAReaderAreRecordedInOrder(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items + ` PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (10);
		CREATE TABLE high (name varchar(50), id int NOT NULL); ALTER TABLE items ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
		CREATE TABLE plain (id serial PRIMARY KEY, "a b" date); CREATE VIEW front AS TABLE items;
		CREATE FUNCTION amend() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS 'BEGIN UPDATE items SET name = ''amended'' WHERE id = NEW.id; RETURN NULL; END';
		CREATE TRIGGER a_first AFTER INSERT ON items FOR EACH ROW EXECUTE FUNCTION amend()`)
	name, pool := r.reader()
	r.exec(fmt.Sprintf("GRANT ALL ON front, plain, plain_id_seq TO %s", name))
	var last int
	tx, err := pool.BeginTx(t.Context(), nil)
	testbed.Must(t, err)
	r.in(tx, "SET DateStyle = 'SQL, DMY'", "INSERT INTO front VALUES (1, 'a'), (11, 'b')", "UPDATE front SET id = 12 WHERE id = 1", "INSERT INTO plain VALUES (DEFAULT, '2031-02-03')")
	testbed.Must(t, tx.QueryRowContext(t.Context(), "SELECT lastval()").Scan(&last))
	r.in(tx, "TRUNCATE plain")
	testbed.Must(t, tx.Commit())
	same(t, 1, last)
	r.expect(`c {"id":1} {"id":1,"name":"a"}`, `c {"id":11} {"id":11,"name":"b"}`, `u {"id":1} {"id":1,"name":"amended"}`, `u {"id":11} {"id":11,"name":"amended"}`,
		`d {"id":1}`, `c {"id":12} {"id":12,"name":"amended"}`, `u {"id":12} {"id":12,"name":"amended"}`, `c {"id":1} {"id":1,"a b":"2031-02-03Z"}`, `t null`)
	same(t, "0", r.text("SELECT count(*) FROM "+r.log("pending")))
}

func TestSetupRenewsTheFunctionsOfAReleasedLog(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	owner, url, _ := r.account("owner")
	poller, polled, _ := r.account("poller")
	r.exec(fmt.Sprintf("%s; GRANT CREATE ON DATABASE %s TO %s; ALTER TABLE items OWNER TO %[3]s; GRANT SELECT ON items TO %s", items, r.Name, owner, poller))
	r.Set("SOURCE="+polled, "ADMIN_SOURCE="+url).Ready()
	name, pool := r.reader()

	var released struct{ Restore []string }
	text, err := os.ReadFile("../stored/testdata/1/skip/postgres-triggers/fixture.json")
	testbed.Must(t, err)
	testbed.Must(t, json.Unmarshal(text, &released))
	for _, function := range regexp.MustCompile(`(?s)CREATE FUNCTION shop_capture\.(record|never)\(.*?END ?\$\$;`).FindAllString(released.Restore[0], -1) {
		r.exec(strings.NewReplacer("CREATE FUNCTION", "CREATE OR REPLACE FUNCTION", "shop_capture", r.Name+"_capture").Replace(function))
	}
	r.exec(fmt.Sprintf("DROP TABLE %s; COMMENT ON FUNCTION %s IS NULL; GRANT INSERT ON items TO %s", r.log("pending"), r.log("record"), name))
	r.fill(1, 1)

	same(t, true, r.Set("ADMIN_SOURCE=").Must("setup").Warns("setup --print"))
	same(t, true, strings.Contains(r.Must("setup", "--print").Stdout, "pending"))
	// Another role than the log's owner does it.
	r.Set("ADMIN_SOURCE="+r.suite.URL).Fix("outdated-log", true, r.exec, nil)
	r.forge(pool)
	_, err = pool.ExecContext(t.Context(), "INSERT INTO items VALUES (2, 'b')")
	testbed.Must(t, err)
	r.expect(`c {"id":1} {"id":1,"name":"item"}`, `c {"id":2} {"id":2,"name":"b"}`)
}

// It runs alone, since roles belong to the whole server, and other tests make readers too.
func TestDoctorNamesReadersToWhomTheLogShowsSecuredRows(t *testing.T) {
	r := onPostgres(t).ready(items + "; ALTER TABLE items ENABLE ROW LEVEL SECURITY")
	r.reader()
	r.Fix("log-open-to-readers", false, r.exec, nil)
}
