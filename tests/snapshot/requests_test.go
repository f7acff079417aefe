package snapshot

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestABadRequestIsRefusedAndSavesNothing(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, numbers+"; CREATE TABLE aside (id int PRIMARY KEY); CREATE SEQUENCE s", "SNAPSHOT=never", "TABLES=public.t")
	p.Fails(1, "snapshot public.t", "rowferry setup")
	p.Ready()
	p.Fails(2, "snapshot", "arg")
	p.Fails(2, "snapshot public.nowhere", "not a captured table", "public.t")
	p.Fails(2, "snapshot public.aside", "ROWFERRY_TABLES")
	p.Fails(1, "snapshot public.t --pause", "no unfinished snapshot")
	p.Fails(2, "snapshot public.t --pause --cancel")
	for _, condition := range []string{"nope = 1", "id +", "id + 1", "true) OR (true", "true; DROP TABLE t", "true) LIMIT 0 --", "id = $1", "id = 'x'", "true /*"} {
		if outcome := p.Run("snapshot", "public.t", "--where", condition); outcome.Code != 2 || !strings.Contains(outcome.Stderr, "not a valid one") {
			t.Errorf("%q gave %d: %s", condition, outcome.Code, outcome.Stderr)
		}
	}
	if p.State()["snapshots"] != nil || testbed.Value[int](t, db, "SELECT count(*) FROM t") != 3000 {
		t.Error("a refused request had an effect")
	}
	if outcome := p.Must("snapshot", "public.t", "--where", "nextval('s') > 0"); !outcome.Warns("read-only") {
		t.Errorf("a condition that writes: %s", outcome.Stdout)
	}
}

func TestFinishedSnapshotsAreRecordedSoThatAConsumerCanSweep(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, numbers, "CHUNK_ROWS=100")
	p.Ready()
	db.Exec(t, "DELETE FROM t WHERE id > 5")
	p.Change("SKIPPED_OPERATIONS=d").Drain() // The consumer misses these.
	p.Must("snapshot", "PUBLIC.T", "--where", "id = 2 OR id = 4 -- some", "--wait")
	expect(p, `r {"id":2,"n":0}`, `r {"id":4,"n":0}`)
	p.Must("snapshot", "public.t", "--wait")
	records := finished(p, "t")
	if len(records) != 3 || records[0].Rows != 3000 || records[1].Where == "" || records[2].Where != "" || records[2].FinishedAt.IsZero() {
		t.Fatalf("%+v", records)
	}
	var kept []harness.Record
	for _, record := range p.Records() {
		if at := record.Event.Source.Position; at >= records[2].FirstPosition && at <= records[2].LastPosition {
			kept = append(kept, record)
		}
	}
	if rows := harness.ByPosition(kept, "t"); len(rows) != 5 {
		t.Errorf("after the sweep a consumer has %d of 5 rows", len(rows))
	}
}

func TestASnapshotCanBePausedResumedAndCancelled(t *testing.T) {
	t.Parallel()
	p, db := partly(t, numbers)
	p.Fails(1, "snapshot public.t --where id=1", "unfinished snapshot")
	if outcome := p.Must("snapshot", "public.t", "--pause"); outcome.Snapshots[0].Status != "paused" || outcome.Events != 0 {
		t.Fatal(outcome.Stdout)
	}
	read := len(p.Next())
	db.Exec(t, "UPDATE t SET n = 1 WHERE id = 1")
	expect(p, `u {"id":1,"n":1}`)
	p.Must("snapshot", "public.t", "--resume", "--wait")
	if rest := len(p.Next()); read+rest != 3000 {
		t.Errorf("%d rows before the pause and %d after", read, rest)
	}

	p.Set(slowly...).Must("snapshot", "public.t")
	p.Must("snapshot", "public.t", "--cancel")
	if rows := len(p.Set(atFullSpeed...).Next()); rows >= 3000 || len(finished(p, "t")) != 1 {
		t.Errorf("a cancelled snapshot published %d rows, or was recorded", rows)
	}
}

func TestARequestReachesTheRunThatHoldsTheLease(t *testing.T) {
	t.Parallel()
	p, _ := harness.OnPostgres(t, numbers, "SNAPSHOT=never")
	p.Ready()
	holder := p.Start("poll", "--linger", "--budget", "100s")
	harness.Eventually(t, "it holds the lease", func() bool { return p.State()["lease"] != nil })
	if outcome := p.Must("snapshot", "public.t", "--wait"); outcome.Events != 0 || len(p.Records()) != 3000 {
		t.Errorf("%d rows: %s", len(p.Records()), outcome.Stdout)
	}
	testbed.Must(t, holder.Process.Kill())
	holder.Finish()
}

func TestAChunkThatKeepsFailingFailsItsSnapshotAlone(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, numbers+"; CREATE TABLE u (id int PRIMARY KEY, amount numeric(5,2)); INSERT INTO u VALUES (1, 1), (2, 'NaN')",
		"DECIMAL_HANDLING_MODE=precise", "SNAPSHOT=never")
	p.Ready()
	p.Fails(1, "snapshot public.* --wait", "the snapshot of public.u failed", `"amount"`, "ROWFERRY_DECIMAL_HANDLING_MODE")
	if rows := len(p.Next()); rows != 3001 {
		t.Errorf("%d events", rows)
	}
	db.Exec(t, "UPDATE t SET n = 1 WHERE id = 1")
	if outcome := p.Must("poll"); outcome.Events != 1 || !outcome.Warns("public.u failed") || outcome.Snapshots[0].Status != "failed" {
		t.Fatal(outcome.Stdout)
	}
	db.Exec(t, "UPDATE u SET amount = 2 WHERE id = 2")
	p.Must("snapshot", "public.u", "--resume", "--wait")
	expect(p, `u {"id":1,"n":1}`, `u {"id":2,"amount":"AMg="}`, `r {"id":2,"amount":"AMg="}`)
}

func TestALockedTableHoldsUpNeitherTheStreamNorItsWriters(t *testing.T) {
	t.Parallel()
	p, db := alone(t, numbers+"; CREATE TABLE u (id int PRIMARY KEY)", "SNAPSHOT_LOCK_TIMEOUT=50ms")
	p.Must("setup")
	db.Exec(t, "INSERT INTO u VALUES (1)")
	p.Set("SNAPSHOT_ROWS_PER_SECOND=1").Must("snapshot", "public.t", "--pause")
	p.Next()
	lock := begin(t, db, "LOCK t")
	db.Exec(t, "INSERT INTO u VALUES (2)")
	p.Fails(1, "snapshot public.t", "locked public.t")
	outcome := p.Set(atFullSpeed...).Must("snapshot", "public.t", "--resume")
	if outcome.Events != 1 || outcome.CaughtUp || !outcome.Warns("locked public.t") {
		t.Fatal(outcome.Stdout)
	}
	testbed.Must(t, lock.Rollback(t.Context()))
	if rows := len(p.Next()); rows != 3001 {
		t.Errorf("%d events", rows)
	}
}

func TestRowLevelSecurityThatWouldHideRowsIsAnError(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, numbers+"; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id < 3)")
	db.Exec(t, "CREATE ROLE "+db.Name+" LOGIN REPLICATION PASSWORD 'x'; GRANT SELECT ON t TO "+db.Name)
	p.Set("SOURCE="+db.URLAs(db.Name, "x"), "ADMIN_SOURCE="+db.URL).Fails(1, "setup", "row-level security", "BYPASSRLS")
	p.Set("SNAPSHOT=never").Ready()
	p.Fails(1, "snapshot public.t", "row-level security")
	db.Exec(t, "ALTER ROLE "+db.Name+" BYPASSRLS")
	if outcome := p.Must("snapshot", "public.t", "--wait"); outcome.Events != 3000 {
		t.Error(outcome.Stdout)
	}
}

func TestAPublicationsRowFilterAndColumnListApply(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, numbers+"; ALTER TABLE t ADD secret text DEFAULT 'hidden'", "CHUNK_ROWS=500", "WORKERS=1")
	if db.Server.Version < 15 {
		t.Skip("publications have these from Postgres 15 on")
	}
	db.Exec(t, "CREATE PUBLICATION "+db.Name+" FOR TABLE t (id, n) WHERE (id % 1500 = 0)")
	p.Must("setup")
	expect(p, `r {"id":1500,"n":0}`, `r {"id":3000,"n":0}`)
	db.Exec(t, "UPDATE t SET n = 1 WHERE id IN (1, 1500)")
	expect(p, `u {"id":1500,"n":1}`)
}
