package format

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const (
	documents = `CREATE TABLE t (id int PRIMARY KEY, n int, body text); ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
		INSERT INTO t VALUES (1, 0, repeat('x', 3000));`
	placeholder = `"__debezium_unavailable_value"`
)

func TestUntouchedLargeValuesAreNeverNull(t *testing.T) {
	t.Parallel()
	r := start(t, documents)
	want(t, r.after(`UPDATE t SET n = 1`), newRow, `{"id":1,"n":1,"body":"x…"}`)
	want(t, r.after(`UPDATE t SET id = 2`), newRow, "", `{"id":2,"n":1,"body":"x…"}`)
	r.wantNoWarning()
	want(t, r.after(`UPDATE t SET n = 2`, `DELETE FROM t`), newRow, `{"id":2,"n":2,"body":`+placeholder+`}`, "")
	want(t, r.after(`ALTER TABLE t REPLICA IDENTITY FULL`, `INSERT INTO t VALUES (1, 0, repeat('y', 3000)); UPDATE t SET n = 3; DELETE FROM t`)[1:2], newRow,
		`{"id":1,"n":3,"body":"y…"}`)
}

func TestPlaceholderModeWarnsOfAKeyChange(t *testing.T) {
	t.Parallel()
	r := start(t, documents, "UNAVAILABLE_VALUE_MODE=placeholder")
	want(t, r.after(`UPDATE t SET n = 1`), newRow, `{"id":1,"n":1,"body":`+placeholder+`}`)
	r.wantNoWarning()
	r.Change("UNAVAILABLE_VALUE_PLACEHOLDER=hex:3f3f")
	want(t, r.after(`UPDATE t SET id = 2`), newRow, "", `{"id":2,"n":1,"body":"??"}`)
	r.wantWarning("no consumer can fill in")
}

func TestATypeThatCannotHoldThePlaceholderIsReadAgainOrReported(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE DOMAIN amounts AS numeric(4,1)[]; CREATE TABLE t (id int PRIMARY KEY, flags bool[] NOT NULL, sums amounts);
		ALTER TABLE t ALTER flags SET STORAGE EXTERNAL, ALTER sums SET STORAGE EXTERNAL;
		INSERT INTO t VALUES (1, array_fill(true, '{3000}'), array_fill(1, '{3000}'))`, "UNAVAILABLE_VALUE_MODE=placeholder", "SCHEMAS_ENABLE=true", "DECIMAL_HANDLING_MODE=double")
	if got := newRow(r.after(`UPDATE t SET id = 1`)[0]); strings.Count(got, "true") != largeSize || strings.Count(got, "1.0") != largeSize {
		t.Errorf("got %.200s", got)
	}
	r.wantNoWarning()
	want(t, r.after(`UPDATE t SET id = 1`, `DELETE FROM t`), newRow, `{"id":1,"flags":null,"sums":null}`, "")
	r.wantWarning("public.t.flags is neither in the log nor in the table")
	checkSchemas(t, r.Records())
}

func TestReadingAgainInBatchesKeepsTheOrder(t *testing.T) {
	t.Parallel()
	const rows = 1100
	r := start(t, documents+fmt.Sprintf(`INSERT INTO t SELECT i, 0, i || CASE WHEN i %% 5 > 0 THEN repeat('x', 3000) ELSE '' END FROM generate_series(2, %d) i`, rows))
	var expected []string
	for id := rows; id > 1; id-- {
		expected = append(expected, fmt.Sprintf(`{"id":%d,"n":1,"body":"%[1]d%s"}`, id, strings.Repeat("x…", min(id%5, 1))))
	}
	want(t, r.after(fmt.Sprintf(`DO $$ BEGIN FOR i IN REVERSE %d..2 LOOP UPDATE t SET n = 1 WHERE id = i; IF i %% 300 = 0 THEN COMMIT; END IF; END LOOP; END $$`, rows)), newRow, expected...)
}

func TestALargeKeyIsWhole(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE TABLE t (id text, n int, body text); ALTER TABLE t ALTER id SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL, ADD PRIMARY KEY (id);
		INSERT INTO t VALUES (repeat('k', 2400), 0, repeat('x', 3000))`)
	want(t, r.after(`UPDATE t SET n = 1`), func(r harness.Record) string { return strings.ReplaceAll(change(r), strings.Repeat("k", 2400), "k…") },
		`u {"id":"k…"} {"id":"k…","n":null,"body":null} {"id":"k…","n":1,"body":"x…"}`)
}

func TestAKeyOfAnExtensionOffTheSearchPathFindsItsRow(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE SCHEMA extensions; CREATE EXTENSION ltree SCHEMA extensions; CREATE TABLE t (id extensions.ltree PRIMARY KEY, n int, body text);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL; INSERT INTO t VALUES ('a.b', 0, repeat('x', 3000))`)
	want(t, r.after(`UPDATE t SET n = 1`), newRow, `{"id":"a.b","n":1,"body":"x…"}`)
}

func TestARowThatEntersARowFilterHasItsLargeValue(t *testing.T) {
	t.Parallel()
	r := prepare(t, documents)
	if r.db.Server.Version < 15 {
		t.Skip("row filters came with Postgres 15")
	}
	r.exec(`CREATE PUBLICATION shop FOR TABLE t WHERE (id > 1)`)
	want(t, r.setUp().after(`UPDATE t SET id = 2`), change, `c {"id":2} - {"id":2,"n":0,"body":"x…"}`)
}

const twoDocuments = documents + `ALTER TABLE t ADD other text, ALTER other SET STORAGE EXTERNAL; UPDATE t SET other = repeat('y', 3000);`

// schemaChanges follow an update that leaves both large values alone.
var schemaChanges = map[string]struct{ sql, row string }{
	"renamed columns": {`ALTER TABLE t RENAME body TO text; ALTER TABLE t RENAME id TO key`, `{"id":1,"n":1,"body":"x…","other":"y…"}`},
	"swapped names":   {`ALTER TABLE t RENAME body TO b; ALTER TABLE t RENAME other TO body; ALTER TABLE t RENAME b TO other`, `{"id":1,"n":1,"body":"x…","other":"y…"}`},
	"renamed table":   {`ALTER TABLE t RENAME TO u`, `{"id":1,"n":1,"body":"x…","other":"y…"}`},
	"widened types":   {`ALTER TABLE t ALTER id TYPE bigint, ALTER body TYPE varchar(4000)`, `{"id":1,"n":1,"body":"x…","other":"y…"}`},
	"retyped column":  {`ALTER TABLE t ALTER body TYPE int USING 7`, `{"id":1,"n":1,"body":` + placeholder + `,"other":"y…"}`},
	"dropped column":  {`ALTER TABLE t DROP body`, `{"id":1,"n":1,"body":` + placeholder + `,"other":"y…"}`},
	"retyped key":     {`ALTER TABLE t ALTER id TYPE uuid USING md5('')::uuid`, `{"id":1,"n":1,"body":` + placeholder + `,"other":` + placeholder + `}`},
}

func TestReadingAgainFollowsASchemaChange(t *testing.T) {
	t.Parallel()
	// An open schema change would keep every other test from making its slot.
	server := testbed.NewPostgres(t, testbed.PostgresOptions{})
	for name, c := range schemaChanges {
		t.Run(name+" in the backlog", func(t *testing.T) {
			r := prepareOn(t, server.NewDatabase(t), twoDocuments).setUp()
			want(t, r.after(`UPDATE t SET n = 1`, c.sql), newRow, c.row)
			if strings.Contains(c.row, placeholder) {
				r.wantWarning("could not be read again")
			}
		})
		t.Run(name+" under the query", func(t *testing.T) {
			r := prepareOn(t, server.NewDatabase(t), twoDocuments).setUp()
			r.exec(`UPDATE t SET n = 1`)
			tx, err := r.db.Pool.Begin(t.Context())
			testbed.Must(t, err)
			defer func() { _ = tx.Rollback(context.Background()) }()
			_, err = tx.Exec(t.Context(), c.sql)
			testbed.Must(t, err)
			poll := r.Start("poll")
			// In some versions it is the decoding or the catalog that waits, before the query is made.
			harness.Eventually(t, "the poll waits for the lock", func() bool {
				return testbed.Value[bool](t, r.db, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND application_name = 'rowferry')`)
			})
			testbed.Must(t, tx.Commit(t.Context()))
			if o := poll.Finish(); o.Code != 0 {
				t.Fatal(o.Stderr)
			}
			want(t, r.Records(), newRow, c.row)
		})
	}
}

func TestReadingAgainWaitsUntilTheCommitIsVisible(t *testing.T) {
	t.Parallel()
	server := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"synchronous_standby_names": "absent", "synchronous_commit": "local"}})
	r := prepareOn(t, server.NewDatabase(t), documents, "BUDGET=2s", "SYNCHRONOUS_STANDBYS=ignore").setUp()
	committed := make(chan error, 1)
	go func() {
		_, err := r.db.Pool.Exec(t.Context(), `SET LOCAL synchronous_commit = on; UPDATE t SET body = repeat('y', 3000); UPDATE t SET n = 1`)
		committed <- err
	}()
	const waiting = ` FROM pg_stat_activity WHERE wait_event = 'SyncRep'`
	harness.Eventually(t, "the commit waits for the standby", func() bool { return testbed.Value[int](t, r.db, `SELECT count(*)`+waiting) == 1 })
	harness.Eventually(t, "a poll waits for the commit", func() bool { return r.Run("poll").Warns("synchronous standby") || len(r.Records()) > 1 })
	r.exec(`SELECT pg_cancel_backend(pid)` + waiting)
	testbed.Must(t, <-committed)
	r.Set("BUDGET=")
	want(t, r.after(), newRow, `{"id":1,"n":0,"body":"y…"}`, `{"id":1,"n":1,"body":"y…"}`)
}

func TestReadingAgainWithoutTheRightFailsAndNamesTheCure(t *testing.T) {
	t.Parallel()
	r := start(t, documents)
	r.exec(`CREATE ROLE `+r.db.Name+` LOGIN REPLICATION PASSWORD 'p'`, `UPDATE t SET n = 1`)
	r.Set("SOURCE="+r.db.URLAs(r.db.Name, "p")).Fails(1, "poll", "public.t", "Grant SELECT")
	want(t, r.after(`GRANT SELECT ON t TO `+r.db.Name), newRow, `{"id":1,"n":1,"body":"x…"}`)
}
