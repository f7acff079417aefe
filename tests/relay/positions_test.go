package relay

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestRowsOfOneCopyShareAnLSNAndResumeOneByOne(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable)
	p.OnAWS(testbed.AWSOptions{}).Ready()
	conn, err := db.Pool.Acquire(t.Context())
	testbed.Must(t, err)
	defer conn.Release()
	_, err = conn.Conn().PgConn().CopyFrom(t.Context(), strings.NewReader("1\n2\n3\n"), "COPY t FROM STDIN")
	testbed.Must(t, err)

	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Refuse: func(r testbed.KinesisRecord) bool { return r.PartitionKey != `{"id":1}` }})
	if first := p.Run("poll", "--budget", "3s"); first.Events != 1 || first.CaughtUp {
		t.Fatalf("the first run should have published one row: %s%s", first.Stdout, first.Stderr)
	}
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	rows := expect(p, `c t {"id":1}`, `c t {"id":2}`, `c t {"id":3}`)
	first, last := rows[0].Event.Source, rows[2].Event.Source
	if first.LSN != last.LSN || first.Position >= rows[1].Event.Source.Position || rows[1].Event.Source.Position >= last.Position {
		t.Errorf("want one LSN and rising positions, got %+v and %+v", first, last)
	}
}

func TestATransactionThatBeganFirstAndCommitsLastIsDelivered(t *testing.T) {
	p, db := alone(t, nil)
	early := begin(t, db, "INSERT INTO t VALUES (1)")
	db.Exec(t, "INSERT INTO t VALUES (2)")
	second := expect(p, `c t {"id":2}`)[0].Event.Source
	testbed.Must(t, early.Commit(t.Context()))
	// Its commit record starts exactly at the checkpoint.
	first := expect(p, `c t {"id":1}`)[0].Event.Source
	if first.LSN >= second.LSN || first.Position <= second.Position {
		t.Errorf("want a lower LSN and a higher position, got %+v after %+v", first, second)
	}
}

func TestAChangeThatStartsWhereTheLastCommitEndedIsDelivered(t *testing.T) {
	p, db := alone(t, map[string]string{"autovacuum": "off"})
	adjacent := 0
	for _, id := range []string{"1", "2", "3", "4"} {
		checkpoint := testbed.Value[int64](t, db, "SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots")
		db.Exec(t, "INSERT INTO t VALUES ("+id+")")
		if expect(p, `c t {"id":`+id+`}`)[0].Event.Source.LSN == checkpoint {
			adjacent++
		}
	}
	if adjacent == 0 {
		t.Error("no change started at the checkpoint, so the case was not staged")
	}
}

func TestAnOpenTransactionsUnflushedWALIsNotSkipped(t *testing.T) {
	p, db := alone(t, map[string]string{"synchronous_commit": "off", "wal_writer_delay": "10s"})
	db.Exec(t, "INSERT INTO t VALUES (1)")
	p.Must("poll") // It may run before that commit is flushed.
	db.Exec(t, "SET LOCAL synchronous_commit = on; INSERT INTO t VALUES (2)")
	expect(p, `c t {"id":1}`, `c t {"id":2}`)
}

func TestPositionsDoNotDependOnFiltersOrOnTheRunThatReadsThem(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable+"; CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE u (id int PRIMARY KEY, m mood)")
	p.Ready()
	db.Exec(t, "SELECT pg_copy_logical_replication_slot($1, $2)", db.Name, db.Name+"_kept")
	saved := p.State()
	db.Exec(t, "INSERT INTO t VALUES (0)")
	db.Exec(t, "INSERT INTO t VALUES (1); DELETE FROM t WHERE id = 1; INSERT INTO u VALUES (2, 'ok')")
	first := p.Next()[3].Event.Source.Position

	db.Exec(t, "SELECT pg_drop_replication_slot($1), pg_copy_logical_replication_slot($2, $1)", db.Name, db.Name+"_kept")
	p.EditState(func(state map[string]any) { state["position"] = saved["position"] })
	if again := expect(p.Change("SKIPPED_OPERATIONS=d"), `c t {"id":0}`, `c t {"id":1}`, `c u {"id":2}`)[2].Event.Source.Position; again != first {
		t.Errorf("the change came at %s, and then at %s", first, again)
	}
}

func TestDisplaySettingsDoNotReachEventsThroughAPooler(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, d date, b bytea, f float8, at timestamptz, i interval)")
	for _, setting := range []string{"DateStyle = 'SQL, DMY'", "bytea_output = escape", "extra_float_digits = -3", "TimeZone = 'Asia/Kathmandu'",
		"IntervalStyle = sql_standard", "default_transaction_isolation = serializable"} {
		db.Exec(t, "ALTER DATABASE "+db.Name+" SET "+setting)
	}
	p.Set("SOURCE=" + testbed.NewPgbouncer(t, db.Server).URL(db.Name)).Ready()
	db.Exec(t, `INSERT INTO t VALUES (1, '2024-02-03', '\x0041', pi(), '2024-02-03 04:05:06+00', '14 months')`)
	want := `{"id":1,"d":"2024-02-03Z","b":"AEE=","f":3.141592653589793,"at":"2024-02-03T04:05:06.000000Z","i":"P1Y2M0DT0H0M0S"}`
	if got := string(p.Next()[0].Event.After); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
