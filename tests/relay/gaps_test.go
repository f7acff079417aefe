package relay

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// gaps lose the row 2, or could have. OURS stands for the slot and the publication.
var gaps = map[string]struct {
	steps []string
	says  string
}{
	"the slot is dropped": {[]string{"SELECT pg_drop_replication_slot('OURS')"}, "no longer exists"},
	"the slot is made anew": {[]string{"INSERT INTO t VALUES (2)", "SELECT pg_drop_replication_slot('OURS')",
		"SELECT pg_create_logical_replication_slot('OURS', 'pgoutput')"}, "ahead of the checkpoint"},
	"something else advances the slot": {[]string{"INSERT INTO t VALUES (2)", "SELECT pg_replication_slot_advance('OURS', pg_current_wal_lsn())"}, "ahead of the checkpoint"},
	"the publication is dropped":       {[]string{"DROP PUBLICATION OURS"}, "dropped or replaced"},
	"the publication is made anew":     {[]string{"DROP PUBLICATION OURS", "INSERT INTO t VALUES (2)", "CREATE PUBLICATION OURS FOR TABLE t"}, "dropped or replaced"},
	"the table leaves and returns":     {[]string{"ALTER PUBLICATION OURS DROP TABLE t", "INSERT INTO t VALUES (2)", "ALTER PUBLICATION OURS ADD TABLE t"}, "left the publication"},
	"a migration swaps the table": {[]string{"CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh TABLE t; DROP TABLE t; ALTER TABLE fresh RENAME TO t"},
		"replaced by another"},
	"a migration swaps the table and keeps the old": {[]string{"CREATE TABLE fresh (id int PRIMARY KEY); INSERT INTO fresh TABLE t; ALTER TABLE t RENAME TO old; ALTER TABLE fresh RENAME TO t"},
		"replaced by another"},
}

func TestAGapFailsEveryRunUntilItIsRecovered(t *testing.T) {
	t.Parallel()
	for name, gap := range gaps {
		for _, fix := range []string{"recover", "poll --on-gap resnapshot"} {
			t.Run(name+", "+fix, func(t *testing.T) {
				p, db := ready(t, "TABLES=public.t", "NEW_TABLES=warn")
				db.Exec(t, "INSERT INTO t VALUES (1)")
				before := p.Next()[0].Event.Source.Position
				for _, step := range append(slices.Clone(gap.steps), "INSERT INTO t VALUES (2) ON CONFLICT DO NOTHING") {
					db.Exec(t, strings.ReplaceAll(step, "OURS", db.Name))
				}
				checkpoint := p.State()["position"]
				p.Fails(1, "poll", "changes may be missing", gap.says, "rowferry recover")
				p.Fails(1, "setup", gap.says)
				p.Fails(1, "run", gap.says)
				if p.State()["position"] != checkpoint {
					t.Fatal("the checkpoint moved")
				}
				if outcome := p.Must(strings.Fields(fix)...); !outcome.Warns(gap.says) {
					t.Errorf("the recovery did not say why: %s", outcome.Stdout)
				}
				db.Exec(t, "INSERT INTO t VALUES (3)")
				after := p.Next()
				if keys := slices.Sorted(maps.Keys(harness.ByPosition(after, "t"))); len(keys) != 3 || after[0].Event.Source.Position <= before {
					t.Errorf("after the recovery came:\n%s", harness.Summary(after))
				}
			})
		}
	}
}

func TestRecoveryWithoutASnapshotAcceptsTheLoss(t *testing.T) {
	p, db := ready(t)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	first := p.Next()[0].Event.Source.Position
	db.Exec(t, "INSERT INTO t VALUES (2)")
	db.Exec(t, "SELECT pg_drop_replication_slot($1)", db.Name)
	p.Must("recover", "--no-snapshot")
	db.Exec(t, "INSERT INTO t VALUES (3)")
	if next := expect(p, `c t {"id":3}`)[0].Event.Source.Position; next.Epoch() <= first.Epoch() {
		t.Errorf("%s is not in a later epoch than %s", next, first)
	}
}

func TestRecoveryOfOneTableKeepsTheOthersBacklog(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable+"; CREATE TABLE u (id int PRIMARY KEY)", "NEW_TABLES=warn")
	p.Ready()
	db.Exec(t, "INSERT INTO u VALUES (1); DROP TABLE t")
	if !p.Drain().Warns("public.t was dropped") {
		t.Error("a dropped table gave no warning")
	}
	db.Exec(t, "INSERT INTO u VALUES (2);"+oneTable+"; INSERT INTO t VALUES (3)")
	p.Fails(1, "poll", "public.t was replaced")
	p.Must("recover")
	expect(p, `c u {"id":1}`, `c u {"id":2}`, `r t {"id":3}`)
}

func TestAnInvalidatedSlotIsAGap(t *testing.T) {
	p, db := alone(t, map[string]string{"max_slot_wal_keep_size": "1MB"})
	for range 3 {
		db.Exec(t, "INSERT INTO t SELECT count(*) FROM t; SELECT pg_switch_wal()")
	}
	db.Exec(t, "CHECKPOINT")
	p.Fails(1, "poll", "invalidated")
	p.Must("recover")
	expect(p, `r t {"id":0}`, `r t {"id":1}`, `r t {"id":2}`)
}

func TestAGapIsRememberedAfterItsSignsHaveGone(t *testing.T) {
	p, db := ready(t)
	db.Exec(t, "ALTER PUBLICATION "+db.Name+" SET (publish = 'insert, update')")
	db.Exec(t, "INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1")
	p.Fails(1, "poll", "changes may be missing", "no longer publishes")
	p.Fails(1, "recover", "ALTER PUBLICATION")
	db.Exec(t, "ALTER PUBLICATION "+db.Name+" SET (publish = 'insert, update, delete, truncate')")
	p.Fails(1, "poll", "changes may be missing")
	p.Must("recover")
	expect(p, `r t {"id":2}`)
}

func TestACheckpointOfAnotherServerIsRefused(t *testing.T) {
	p, db := ready(t)
	other := testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t)
	other.Exec(t, oneTable)
	harness.New(t, db.Name, other.URL).Ready()
	p.Set("SOURCE="+other.URL).Fails(1, "poll", "another server or database")
	p.Set("SOURCE=" + db.URL).Drain()
	harness.New(t, db.Name+"_2", db.URL, "ADMIN_SOURCE="+other.URL).Fails(2, "setup", "different databases")
}

func TestASlotOlderThanItsPublicationIsExplained(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable)
	db.Exec(t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", db.Name)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	p.Fails(1, "setup", "cannot be read with a publication made after it")
	if db.Server.Version >= 18 {
		return // It only warns of the missing publication, and skips the change.
	}
	db.Exec(t, "CREATE PUBLICATION "+db.Name+" FOR TABLE t")
	p.Must("setup")
	p.Fails(1, "poll", "no retry can decode")
	p.Fails(1, "setup", "no retry can decode")
	p.Must("recover")
	expect(p, `r t {"id":1}`)
}

func TestDeletingTheStateLosesNothingThatTheSlotHolds(t *testing.T) {
	p, db := ready(t)
	db.Exec(t, "INSERT INTO t VALUES (1)")
	first := p.Next()[0].Event.Source.Position
	db.Exec(t, "INSERT INTO t VALUES (2)")
	p.DeleteState()
	if second := expect(p, `c t {"id":2}`)[0].Event.Source.Position; second.Epoch() <= first.Epoch() {
		t.Errorf("%s is not in a later epoch than %s", second, first)
	}
	for _, fix := range [][]string{{"snapshot", "public.t"}, {"recover", "--no-snapshot"}} {
		if !p.Must("poll").Warns("unverified: public.t") {
			t.Fatal("no warning that the tables are unverified")
		}
		p.Must(fix...)
		if outcome := p.Must("poll"); len(outcome.Warnings) > 0 {
			t.Fatalf("after %v: %v", fix, outcome.Warnings)
		}
		p.DeleteState()
	}
	p.Must("teardown")
	p.Fails(1, "poll", "rowferry setup")
	if len(slots(t, db)) > 0 || p.State() != nil {
		t.Error("a poll made a pipeline")
	}
}

func TestAStateOfANewerFormatIsRefusedAndKept(t *testing.T) {
	p, _ := ready(t)
	p.EditState(func(state map[string]any) { state["format"], state["tables"] = 99, "in another form" })
	for _, command := range []string{"poll", "setup", "teardown", "snapshot public.t"} {
		p.Fails(1, command, "format 99", "upgrade")
	}
	if p.State()["tables"] != "in another form" {
		t.Error("the state was changed")
	}
}
