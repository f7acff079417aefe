package relay

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/sourcesuite"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// watchCalls counts the decoding calls of each kind that pass to a database.
func watchCalls(p *harness.Pipeline, url string) (gets, peeks *atomic.Int64) {
	gets, peeks = new(atomic.Int64), new(atomic.Int64)
	p.Set("SOURCE=" + harness.Intercept(p.T, url, func(_ bool, data []byte) bool {
		gets.Add(int64(bytes.Count(data, []byte("slot_get_binary_changes"))))
		peeks.Add(int64(bytes.Count(data, []byte("slot_peek_binary_changes"))))
		return true
	}))
	return gets, peeks
}

func TestARunDrainsACopyAndLeavesOnlyItsSlot(t *testing.T) {
	p, db := ready(t)
	gets, peeks := watchCalls(p, db.URL)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	expect(p, `c t {"id":1}`)
	if gets.Load() == 0 || peeks.Load() > 0 || !slices.Equal(slots(t, db), []string{db.Name}) {
		t.Errorf("%d drains, %d peeks, slots %v", gets.Load(), peeks.Load(), slots(t, db))
	}
}

func TestWithNoSpareSlotARunPeeks(t *testing.T) {
	p, db := alone(t, map[string]string{"max_replication_slots": "1"})
	_, peeks := watchCalls(p, db.URL)
	db.Exec(t, "DO $$ BEGIN FOR i IN 0..39 LOOP INSERT INTO t SELECT generate_series(i * 1000 + 1, i * 1000 + 1000); COMMIT; END LOOP; END $$")
	// A slow pace makes the first calls small, and each must start where the last was saved.
	p.EditState(func(state map[string]any) { state["source"].(map[string]any)["pace"] = 500 })
	if rows := len(p.Next()); rows != 40_000 || peeks.Load() < 2 {
		t.Errorf("got %d of 40000 rows, in %d peeks", rows, peeks.Load())
	}
}

func TestItWorksThroughATransactionPooler(t *testing.T) {
	t.Parallel()
	db := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"deadlock_timeout": "50ms"}}).NewDatabase(t)
	w := sourcesuite.NewWorkload(t, sourcesuite.Postgres(db), 2000, "CHUNK_ROWS=300")
	gets, peeks := watchCalls(w.Pipeline, testbed.NewPgbouncer(t, db.Server).URL(db.Name))
	w.Must("setup")
	stop := w.StartWriters()
	w.Drain()
	w.Must("poll", "--linger", "--budget", "3s")
	stop()
	w.Check()
	w.Must("teardown")
	if gets.Load() > 0 || peeks.Load() == 0 || len(slots(t, db)) > 0 {
		t.Errorf("%d drains, %d peeks, slots %v", gets.Load(), peeks.Load(), slots(t, db))
	}
}

func TestACrashOfTheServerLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	db := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"deadlock_timeout": "50ms"}}).NewDatabase(t)
	w := sourcesuite.NewWorkload(t, sourcesuite.Postgres(db), 50)
	w.Ready()
	crash := func() {
		db.Server.Crash()
		testbed.Must(t, db.Server.Restart(t.Context()))
		db.Pool.Reset()
	}
	const confirmed = "SELECT (confirmed_flush_lsn - '0/0')::bigint FROM pg_replication_slots WHERE NOT temporary"
	w.Write(30)
	w.Next()
	before := testbed.Value[int64](t, db, confirmed)
	crash()
	if testbed.Value[int64](t, db, confirmed) >= before {
		t.Fatal("the slot did not go back, so the case was not staged")
	}
	expect(w.Pipeline)

	stop := w.StartWriters()
	published := len(w.Records())
	run := w.Start("poll", "--linger")
	harness.Eventually(t, "the run publishes", func() bool { return len(w.Records()) > published+20 })
	crash()
	if outcome := run.Finish(); outcome.Code != 1 {
		t.Errorf("a run that loses its database must fail: %s", outcome.Stdout)
	}
	stop()
	w.Check()
}

func TestAQuietPipelineBesideABusyDatabaseHoldsUnderOneSegment(t *testing.T) {
	p, db := alone(t, nil)
	busy := db.Server.NewDatabase(t)
	const write = "CREATE TABLE other AS SELECT g, repeat('x', 500) FROM generate_series(1, 60000) g"
	busy.Exec(t, write)
	db.Exec(t, "CREATE SCHEMA aside; "+strings.Replace(write, "other", "aside.other", 1))
	held := func() int64 {
		return testbed.Value[int64](t, db, "SELECT (pg_current_wal_lsn() - restart_lsn)::bigint FROM pg_replication_slots")
	}
	if held() < 48<<20 {
		t.Fatalf("only %d bytes were written", held())
	}
	// The server notes its running transactions every 15 s, and at a checkpoint.
	db.Exec(t, "CHECKPOINT")
	for range 3 {
		if outcome := p.Must("poll"); outcome.Events != 0 || !outcome.CaughtUp {
			t.Fatal(outcome.Stdout)
		}
	}
	if held() >= 16<<20 {
		t.Errorf("the slot still holds %d bytes", held())
	}
}

func TestATransactionThatCannotBeDecodedInTheBudgetIsKeptAndPassesInOvertime(t *testing.T) {
	p, db := alone(t, nil)
	// Text that compresses well makes a small transaction that takes the server many seconds to decode.
	db.Exec(t, "CREATE TABLE slow (id int PRIMARY KEY, body text); ALTER TABLE slow ALTER body SET STORAGE MAIN")
	p.Set("COLUMN_EXCLUDE_LIST=public.slow.body").Must("setup")
	p.Next()
	db.Exec(t, "INSERT INTO t VALUES (1)")
	db.Exec(t, "INSERT INTO slow VALUES (0, repeat('x', 400000)); INSERT INTO slow SELECT g, body FROM slow, generate_series(1, 2500) g")
	harness.Eventually(t, "a run fails on the transaction itself", func() bool {
		outcome := p.Run("poll", "--budget", "1s", "--max-budget", "1s")
		if outcome.CaughtUp {
			t.Fatal("the transaction was decoded in a second, so the case was not staged")
		}
		return outcome.Code == 1 && len(p.Records()) == 1 && strings.Contains(outcome.Stderr, "Raise ROWFERRY_MAX_BUDGET")
	})
	harness.Eventually(t, "the server stops decoding", func() bool { return len(slots(t, db)) == 1 })
	// The lease is far shorter than the run, and must be kept.
	if outcome := p.Must("poll", "--budget", "1s", "--lease", "2s"); !outcome.Warns("goes on for up to ROWFERRY_MAX_BUDGET") {
		t.Errorf("got %s", outcome.Stdout)
	}
	if rows := len(p.Records()); rows != 2502 {
		t.Errorf("got %d of 2502 rows", rows)
	}
}

func TestASlotThatAKilledRunStillHoldsIsWaitedFor(t *testing.T) {
	p, db := ready(t)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	release := occupy(t, db, db.Name)
	run := p.Start("poll")
	harness.Eventually(t, "the run meets the busy slot", func() bool { return strings.Contains(db.Server.Log(), `"`+db.Name+`" is active for PID`) })
	release()
	if outcome := run.Finish(); outcome.Code != 0 || outcome.Events != 1 {
		t.Errorf("%s%s", outcome.Stdout, outcome.Stderr)
	}
}

// occupy holds a slot, as another reader does, without confirming anything.
func occupy(t *testing.T, db *testbed.Database, slot string) (release func()) {
	t.Helper()
	conn, err := pgconn.Connect(t.Context(), db.URL+"&replication=database")
	testbed.Must(t, err)
	conn.Frontend().Send(&pgproto3.Query{String: "START_REPLICATION SLOT " + slot + " LOGICAL 0/0 (proto_version '1', publication_names '" + slot + "')"})
	testbed.Must(t, conn.Frontend().Flush())
	active := func() bool {
		return testbed.Value[bool](t, db, "SELECT active FROM pg_replication_slots WHERE slot_name = $1", slot)
	}
	harness.Eventually(t, "the slot is held", active)
	t.Cleanup(func() { _ = conn.Conn().Close() })
	return func() { _ = conn.Conn().Close() }
}
