package operations

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const fault, advice = true, false

func fix(p *harness.Pipeline, db *testbed.Database, check string, isFault bool, byHand func()) {
	p.T.Helper()
	p.Fix(check, isFault, func(sql string) { db.Exec(p.T, sql) }, byHand)
}

func TestDoctorCuresWhatSQLStaged(t *testing.T) {
	t.Parallel()
	const partitioned = `CREATE TABLE "p%s" (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
		CREATE TABLE mid PARTITION OF "p%s" FOR VALUES FROM (0) TO (100) PARTITION BY RANGE (id); CREATE TABLE "lo w" PARTITION OF mid FOR VALUES FROM (0) TO (10);`
	for name, c := range map[string]struct {
		check string
		fault bool
		stage string
	}{
		"no identity":                {"no-replica-identity", fault, "ALTER TABLE t REPLICA IDENTITY NOTHING"},
		"no identity in a partition": {"no-replica-identity", fault, partitioned + `ALTER TABLE "lo w" REPLICA IDENTITY NOTHING`},
		"another in a partition":     {"partition-identity", advice, partitioned + `ALTER TABLE "p%s" REPLICA IDENTITY FULL`},
		"unlogged":                   {"unlogged-table", fault, "CREATE UNLOGGED TABLE u (id int PRIMARY KEY)"},
		"new table":                  {"table-not-captured", fault, "CREATE TABLE u (id int PRIMARY KEY)"},
		"no truncate":                {"publication-incomplete", fault, "ALTER PUBLICATION p SET (publish = 'insert, update, delete')"},
		"dropped table":              {"table-not-wanted", advice, "DROP TABLE t; CREATE TABLE u (id int PRIMARY KEY)"},
		"table left":                 {"gap", fault, "ALTER PUBLICATION p DROP TABLE t"},
		"slot dropped":               {"gap", fault, "SELECT pg_drop_replication_slot(current_database())"},
		"slot advanced":              {"gap", fault, "SELECT pg_replication_slot_advance(current_database(), pg_current_wal_flush_lsn())"},
	} {
		t.Run(name, func(t *testing.T) {
			p, db := ready(t, "PUBLICATION_NAME=p")
			db.Exec(t, "INSERT INTO t VALUES (1)")
			db.Exec(t, c.stage)
			fix(p, db, c.check, c.fault, nil)
		})
	}
}

func TestDoctorFindsColumnsThatThePublicationLeavesOut(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable, "PUBLICATION_NAME=p")
	if db.Server.Version < 15 {
		t.Skip("column lists came with Postgres 15")
	}
	db.Exec(t, "CREATE PUBLICATION p FOR TABLE t (id); INSERT INTO t VALUES (1, 'x')")
	fix(p.Ready(), db, "uncaptured-columns", advice, nil)
	if records := p.Next(); len(records) != 1 || string(records[0].Event.After) != `{"id":1,"v":"x"}` {
		t.Error(harness.Summary(records))
	}
}

func TestDoctorLeadsFromABareServerToAHealthyPipelineAndChangesNothing(t *testing.T) {
	p, db := alone(t, map[string]string{"wal_level": "replica", "max_replication_slots": "1", "max_prepared_transactions": "1"})
	restart := func() { testbed.Must(t, db.Server.Restart(t.Context())) }
	db.Exec(t, `CREATE ROLE "a reader" LOGIN PASSWORD 'secret'; ALTER TABLE t ENABLE ROW LEVEL SECURITY`)
	db.Exec(t, "SELECT pg_create_physical_replication_slot($1)", db.Name)
	p.Set("ADMIN_SOURCE="+db.URL, "SOURCE="+db.URLAs("a reader", "wrong-password"))
	says(t, p.Fails(1, "doctor").Stdout, "FAULT source-unreachable", "FAULT not-set-up", "rowferry setup")
	if files, _ := os.ReadDir(p.Dir); len(files) > 0 {
		t.Errorf("doctor made %v", files)
	}
	fix(p, db, "source-unreachable", fault, func() { p.Set("SOURCE=" + db.URLAs("a reader", "secret")) })
	fix(p, db, "slot-taken", fault, func() { p.Set("SLOT_NAME=own") })
	if report := p.Fails(1, "doctor").Stdout; strings.Count(report, "SET wal_level") != 1 {
		t.Errorf("want the SQL once:\n%s", report)
	}
	fix(p, db, "wal-level", fault, restart)
	fix(p, db, "no-free-slot", fault, restart)
	for _, check := range []string{"no-replication-right", "no-select-right", "row-security", "not-set-up"} {
		fix(p, db, check, fault, nil)
	}
	db.Exec(t, "SELECT pg_create_physical_replication_slot('other' || n) FROM generate_series(1, 3) n")
	fix(p, db, "no-spare-slot", advice, restart)
	fix(p, db, "wal-unlimited", advice, nil)

	db.Exec(t, `GRANT pg_read_all_stats TO "a reader"`)
	tx, err := db.Pool.Begin(t.Context())
	testbed.Must(t, err)
	_, err = tx.Exec(t.Context(), "INSERT INTO t VALUES (1)")
	testbed.Must(t, err)
	db.Exec(t, "BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'it''s'")
	if findings := p.Findings("long-transaction"); len(findings) > 0 {
		t.Errorf("a young transaction is no fault: %+v", findings)
	}
	p.Set("BUDGET=1s")
	harness.Eventually(t, "both are old", func() bool { return len(p.Findings("prepared-transaction")) > 0 })
	fix(p, db, "long-transaction", advice, nil)
	fix(p, db, "prepared-transaction", advice, nil)

	p.Set("BUDGET=").Drain()
	before := p.State()
	says(t, p.Must("doctor").Stdout, "Nothing is wrong")
	if p.Status(); !reflect.DeepEqual(before, p.State()) {
		t.Error("doctor or status changed the state")
	}
}

func TestDoctorCuresTheSettings(t *testing.T) {
	p, db := ready(t)
	for _, c := range []struct {
		check        string
		fault        bool
		wrong, right string
	}{
		{"unknown-table", fault, "TABLES=public.t,public.nothing", "TABLES=public.t"},
		{"unknown-setting", advice, "BUDGIT=5s", "BUDGIT="},
		{"event-settings", fault, `COLUMN_EXCLUDE_LIST=public\.t\.nothing`, "COLUMN_EXCLUDE_LIST="},
		{"slot-taken", fault, "SLOT_NAME=other", "SLOT_NAME="},
		{"paused", advice, "PAUSED=true", "PAUSED="},
		{"stream-unreachable", fault, "STREAM=file://" + filepath.Join(p.StreamFile(), "below"), "STREAM=file://" + p.StreamFile()},
	} {
		fix(p.Set(c.wrong), db, c.check, c.fault, func() { p.Set(c.right) })
	}
}

func TestDoctorCuresTheState(t *testing.T) {
	p, db := ready(t)
	p.Must("pause")
	fix(p, db, "paused", advice, nil)

	p.EditState(func(state map[string]any) {
		state["activity"].(map[string]any)["last_run"].(map[string]any)["began"] = time.Now().Add(-time.Hour)
	})
	fix(p, db, "no-runs", fault, nil)

	p.EditState(func(state map[string]any) { state["lease"] = map[string]any{"holder": "gone", "expires": time.Time{}} })
	fix(p, db, "run-killed", advice, nil)

	p.Set("SOURCE="+db.URLAs("nobody", "x")).Fails(1, "poll")
	fix(p.Set("SOURCE="+db.URL), db, "run-failed", fault, nil)

	db.Exec(t, "INSERT INTO t VALUES (1)")
	p.Must("pause")
	p.Run("snapshot", "public.t")
	p.Must("resume")
	p.EditState(func(state map[string]any) { state["snapshots"].([]any)[0].(map[string]any)["failed"] = true })
	fix(p, db, "snapshot-failed", fault, nil)

	p.DeleteState()
	p.Must("poll")
	fix(p, db, "unverified", advice, nil)

	db.Exec(t, "SELECT pg_drop_replication_slot(current_database())")
	p.Fails(1, "poll")
	if findings := p.Findings("gap"); len(findings) != 1 {
		t.Errorf("%+v", findings)
	}
	fix(p, db, "gap", fault, nil)
}

func TestDoctorCuresTheStreamAndTheStore(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable)
	p.OnAWS(testbed.AWSOptions{}).Ready()
	fix(p.Set("STATE=dynamodb://missing"), db, "store-unreadable", fault, func() { p.Set("STATE=dynamodb://" + p.Name) })
	fix(p.Set("STREAM=kinesis://{topic}"), db, "stream-unreachable", fault, func() {
		testbed.Must(t, p.AWS.Kinesis.CreateStream(t.Context(), testbed.KinesisStream{Name: p.Name + ".public.t", Shards: 1}))
	})

	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(3, "events"))
	testbed.Must(t, err)
	t.Cleanup(cluster.Close)
	p.Change("STREAM=kafka://" + cluster.ListenAddrs()[0] + "/events")
	testbed.Must(t, poller.Swap(t.Context(), p.Store, p.Name+"/lanes", func(pins *map[string]int) error { *pins = map[string]int{"events": 2}; return nil }))
	fix(p, db, "stream-repartitioned", fault, nil)
}

func TestDoctorForetellsWhetherSetupSucceeds(t *testing.T) {
	p, db := alone(t, map[string]string{"max_prepared_transactions": "1"}, `COLUMN_EXCLUDE_LIST=public\.t\.secret`)
	db.Exec(t, `CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'; CREATE ROLE keeper LOGIN PASSWORD 'secret';
		ALTER TABLE t ADD secret int NOT NULL; INSERT INTO t VALUES (1, 'a', 2); GRANT SELECT (id) ON t TO reader`)
	elsewhere := db.Server.NewDatabase(t)
	elsewhere.Exec(t, "BEGIN; CREATE TABLE elsewhere (); PREPARE TRANSACTION 'forgotten'")
	p.Set("SOURCE="+db.URLAs("reader", "secret"), "ADMIN_SOURCE="+db.URLAs("keeper", "secret"))
	refused := func(phrase string) {
		t.Helper()
		says(t, p.Fails(1, "doctor").Stdout, phrase)
		p.Fails(1, "setup", phrase)
	}
	refused("may not read public.t")
	db.Exec(t, "GRANT SELECT (v) ON t TO reader")
	refused("ROLLBACK PREPARED 'forgotten'")
	elsewhere.Exec(t, "ROLLBACK PREPARED 'forgotten'")
	refused("permission denied for database")
	db.Exec(t, "GRANT CREATE ON DATABASE "+db.Name+" TO keeper")
	refused("must be owner of table t")
	db.Exec(t, "ALTER TABLE t OWNER TO keeper")
	if faults := slices.DeleteFunc(p.Doctor().Findings, func(f poller.Finding) bool { return !f.Fault }); len(faults) != 1 || testbed.Value[int](t, db, "SELECT count(*) FROM pg_publication") > 0 {
		t.Fatalf("want only not-set-up, and no publication: %+v", faults)
	}
	p.Must("setup")
	if records := p.Next(); len(records) != 1 || string(records[0].Event.After) != `{"id":1,"v":"a"}` {
		t.Error(harness.Summary(records))
	}
}
