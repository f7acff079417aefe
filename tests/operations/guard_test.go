package operations

import (
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/sourcesuite"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func retained(t *testing.T, db *testbed.Database) int {
	return testbed.Value[int](t, db, "SELECT coalesce(max(pg_current_wal_lsn() - restart_lsn), 0)::bigint / 1000000 FROM pg_replication_slots")
}

func TestTheGuardBoundsTheWALWhileTheStreamIsDownAndThePipelineConverges(t *testing.T) {
	for name, denied := range map[string]func(string) bool{
		"wholly": func(string) bool { return true }, "for writes": func(operation string) bool { return operation == "PutRecords" },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t)
			w := sourcesuite.NewWorkload(t, sourcesuite.Postgres(db), 50, "GUARD_WARN_AT=5MB", "GUARD_DROP_AT=20MB", "ON_GAP=resnapshot", "SNAPSHOT_WINDOW=1s")
			w.OnAWS(testbed.AWSOptions{}).Ready()
			w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Error: func(operation string) string {
				if denied(operation) {
					return "AccessDeniedException"
				}
				return ""
			}})
			warned := false
			for range 10 {
				w.Write(3)
				burn(t, db, 7)
				o := w.Run("poll")
				if warned = warned || o.Warns("At the present rate, the guard gives it up in"); o.Code != 1 || strings.Contains(o.Error, "rowferry skip") {
					t.Fatal(o.Stdout)
				}
				if held := retained(t, db); held >= 20 {
					t.Fatalf("the slot holds %d MB", held)
				}
			}
			if !warned {
				t.Error("no run warned of the time left")
			}
			w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
			before := len(w.Records())
			stop := w.StartWriters()
			w.Drain()
			stop()
			w.Drain()
			w.CheckReplay("after the outage", harness.ByPosition, w.Records()[before:])
		})
	}
}

func TestAPausedPipelinePublishesNothingAndStillGuards(t *testing.T) {
	p, db := alone(t, nil, "GUARD_WARN_AT=5MB", "GUARD_DROP_AT=20MB")
	p.Ready().Set("PAUSED=true")
	db.Exec(t, "INSERT INTO t VALUES (1)")
	burn(t, db, 6)
	if o := p.Must("poll"); !o.Paused || o.CaughtUp || o.Events != 0 || *o.RetainedBytes < 6e6 || o.LagSeconds <= 0 || !o.Warns("the database retains") {
		t.Error(o.Stdout)
	}
	p.Fails(1, "snapshot --wait public.t", "paused")
	burn(t, db, 20)
	p.Fails(1, "poll", "the guard gave up", "rowferry recover")
	if held := retained(t, db); held != 0 || len(p.Records()) != 0 {
		t.Errorf("the slot holds %d MB, and the stream %d events", held, len(p.Records()))
	}
	if o := p.Set("ON_GAP=resnapshot").Must("poll"); !o.Warns("when it is resumed") || retained(t, db) != 0 {
		t.Error(o.Stdout)
	}
	expect(p.Set("PAUSED="), `r t {"id":1}`)
}

func TestTheGuardActsDuringAGapOfOneTable(t *testing.T) {
	p, db := alone(t, nil, "GUARD_DROP_AT=10MB", "PUBLICATION_NAME=p")
	p.Ready()
	db.Exec(t, "ALTER PUBLICATION p DROP TABLE t")
	p.Fails(1, "poll", "left the publication")
	burn(t, db, 11)
	p.Fails(1, "poll", "the guard gave up")
	if held := retained(t, db); held != 0 {
		t.Errorf("the slot holds %d MB", held)
	}
}

func TestTheGuardDropsNothingUnaskedOrElsewhere(t *testing.T) {
	p, db := alone(t, nil, "GUARD_WARN_AT=5MB", "PAUSED=true")
	p.Must("setup")
	burn(t, db, 20)
	if o := p.Must("poll"); !o.Warns("set ROWFERRY_GUARD_DROP_AT") || retained(t, db) < 20 {
		t.Error(o.Stdout)
	}
	p.EditState(func(state map[string]any) {
		state["source"].(map[string]any)["server"].(map[string]any)["system"] = "1"
	})
	if p.Set("GUARD_DROP_AT=10MB").Run("poll"); retained(t, db) < 20 {
		t.Error("it dropped a slot of another server's pipeline")
	}
	p.Set("GUARD_DROP_AT=10").Fails(2, "poll", "ROWFERRY_GUARD_DROP_AT", "with its unit")
}

func TestTheGuardSparesASlotThatOnlyWaitsToBeReleased(t *testing.T) {
	p, db := alone(t, nil)
	p.Ready()
	tx, err := db.Pool.Begin(t.Context())
	testbed.Must(t, err)
	_, err = tx.Exec(t.Context(), "INSERT INTO t VALUES (1)")
	testbed.Must(t, err)
	burn(t, db, 20)
	p.Drain()
	p.Set("GUARD_DROP_AT=10MB").Must("poll")
	p.EditState(func(state map[string]any) {
		state["activity"].(map[string]any)["retained"].(map[string]any)["over_since"] = time.Now().Add(-time.Hour)
	})
	p.Fails(1, "poll", "the guard gave up")
}

func TestDoctorCuresABacklog(t *testing.T) {
	p, db := alone(t, nil, "GUARD_WARN_AT=5MB")
	p.Ready()
	burn(t, db, 6)
	fix(p, db, "backlog", advice, func() {
		for range 2 { // The slot's restart point follows the server's own marks, one step behind.
			db.Exec(t, "CHECKPOINT")
			p.Drain()
		}
	})
}

func TestPauseStopsALingeringRun(t *testing.T) {
	p, db := ready(t)
	run := p.Start("poll", "--linger", "--budget=100s")
	harness.Eventually(t, "it holds the lease", func() bool { return p.Status().Lease != nil })
	p.Must("pause")
	if o := run.Finish(); o.Code != 0 || !o.Paused || o.DurationMs > 90_000 {
		t.Error(o.Stdout, o.Stderr)
	}
	db.Exec(t, "INSERT INTO t VALUES (1)")
	if o := p.Must("poll"); o.Events != 0 || p.Status().State != "paused" {
		t.Error(o.Stdout)
	}
	p.Must("resume")
	expect(p, `c t {"id":1}`)
}
