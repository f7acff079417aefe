package relay

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const replicationStreams = "SELECT count(*) FROM pg_stat_replication r JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND r.state = 'streaming'"

// linger returns once the run streams.
func linger(p *harness.Pipeline, db *testbed.Database) *harness.Process {
	run := p.Start("poll", "--linger", "--budget=100s")
	harness.Eventually(p.T, "it streams", func() bool { return testbed.Value[int](p.T, db, replicationStreams) == 1 })
	return run
}

func awaitRecords(p *harness.Pipeline, n int) {
	p.T.Helper()
	harness.Eventually(p.T, fmt.Sprint(n, " events arrive"), func() bool { return len(p.Records()) >= n })
}

func end(t *testing.T, run *harness.Process) {
	t.Helper()
	testbed.Must(t, run.Process.Signal(syscall.SIGTERM))
	if o := run.Finish(); o.Code != 0 {
		t.Fatal(o.Stderr)
	}
}

func TestAStreamedEventIsTheOneThatSQLGives(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, `CREATE TABLE t (id int PRIMARY KEY, at timestamptz, f float8, b bytea, body text);
		ALTER TABLE t ALTER body SET STORAGE EXTERNAL; CREATE PUBLICATION "it's ""all""" FOR ALL TABLES`, `PUBLICATION_NAME=it's "all"`, "SNAPSHOT=never")
	db.Exec(t, fmt.Sprintf("ALTER DATABASE %s SET DateStyle = 'SQL, DMY'; ALTER DATABASE %[1]s SET bytea_output = escape; ALTER DATABASE %[1]s SET extra_float_digits = -3", db.Name))
	twin := harness.New(t, db.Name+"_twin", db.URL, `PUBLICATION_NAME=it's "all"`, "SNAPSHOT=never").Ready()
	run := linger(p.Ready(), db)
	want := 0
	for _, step := range []string{
		`INSERT INTO t VALUES (1, '2024-02-03', pi(), '\x0041', repeat('x', 9000))`,
		"UPDATE t SET f = 1",
		"ALTER TABLE t ADD n int NOT NULL DEFAULT 5; UPDATE t SET n = 6",
		"CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)",
		"TRUNCATE u",
	} {
		db.Exec(t, step)
		want++
		awaitRecords(p, want)
		twin.Drain()
	}
	end(t, run)
	show := func(records []harness.Record) (text string) {
		for _, r := range records {
			_, place, _ := strings.Cut(string(r.Event.Source.Position), "-")
			text += fmt.Sprintf("%s %s %s %s %s\n", place, r.Event.Op, r.Key, r.Event.After, r.Event.Source.SchemaVersion)
		}
		return text
	}
	if got, want := show(p.Next()), show(twin.Records()); got != want {
		t.Errorf("streamed:\n%.2000s\nthrough SQL:\n%.2000s", got, want)
	}
	if names := slots(t, db); len(names) != 2 {
		t.Error(names)
	}
}

func TestAStreamingRunNoticesAGap(t *testing.T) {
	p, db := ready(t, "PUBLICATION_NAME=p")
	run := linger(p, db)
	db.Exec(t, "ALTER PUBLICATION p DROP TABLE t")
	left := testbed.Value[int64](t, db, "SELECT (pg_current_wal_flush_lsn() - '0/0')::bigint")
	db.Exec(t, "INSERT INTO t VALUES (1)")
	o := run.Finish()
	if o.Code != 1 || !strings.Contains(o.Error, "left the publication") || strings.Split(o.Position, "-")[1] > fmt.Sprintf("%016x", left) {
		t.Errorf("the table left at %x: %s", left, o.Stdout)
	}
}

func TestAStreamingRunTakesASnapshotAndStreamsAgain(t *testing.T) {
	p, db := alone(t, nil)
	run := linger(p, db)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	awaitRecords(p, 1)
	p.Must("snapshot", "public.t")
	awaitRecords(p, 2)
	harness.Eventually(t, "it streams again", func() bool { return testbed.Value[int](t, db, replicationStreams) == 1 })
	db.Exec(t, "DELETE FROM t")
	awaitRecords(p, 3)
	end(t, run)
	expect(p, `c t {"id":1}`, `r t {"id":1}`, `d t {"id":1}`)
}

func TestAStreamingRunIsNoStandbyAndLetsTheServerShutDown(t *testing.T) {
	p, db := alone(t, map[string]string{"synchronous_standby_names": "*", "synchronous_commit": "local"}, "SYNCHRONOUS_STANDBYS=ignore")
	run := linger(p, db)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	awaitRecords(p, 1)
	if n := testbed.Value[int](t, db, "SELECT count(*) FROM pg_stat_replication WHERE flush_lsn IS NOT NULL OR sync_state <> 'async'"); n != 0 {
		t.Error("it counts as a synchronous standby")
	}
	testbed.Must(t, db.Server.Restart(t.Context()))
	if log := db.Server.Log(); strings.Contains(log, "was not properly shut down") || strings.Contains(log, "was interrupted") || run.Finish().Code != 1 {
		t.Error(log)
	}
	db.Exec(t, "INSERT INTO t VALUES (2)")
	if rows := harness.ByArrival(p.Next(), "t"); len(rows) != 2 {
		t.Error(rows)
	}
}

func TestALingeringRunDoesWithoutAReplicationConnection(t *testing.T) {
	p, db := alone(t, map[string]string{"max_wal_senders": "0"})
	run := p.Start("poll", "--linger", "--budget=100s")
	for id := 1; id <= 2; id++ {
		db.Exec(t, "INSERT INTO t VALUES ($1)", id)
		awaitRecords(p, id)
	}
	end(t, run)
}
