package failover

import (
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestWhatASynchronousStandbyLacksIsNotPublished(t *testing.T) {
	for setting, value := range map[string]string{"synchronous_standby_names": "ANY 1 (*)", "synchronized_standby_slots": "standby"} {
		t.Run(setting, func(t *testing.T) {
			p := newPair(t, setting == "synchronized_standby_slots")
			p.Ready()
			configure(t, p.primary, "synchronous_commit", "local")
			configure(t, p.primary, setting, value)
			p.Write(5)
			p.Next()
			conninfo := testbed.Value[string](t, p.standby, "SHOW primary_conninfo")
			p.cutOff()
			harness.Eventually(t, "the primary misses it", func() bool {
				return testbed.Value[int](t, p.primary, "SELECT count(*) FROM pg_stat_replication") == 0
			})
			p.primary.Exec(t, insert(1000))
			before := len(p.Records())
			harness.Eventually(t, "a poll fails", func() bool { return p.Set("BUDGET=2s").Run("poll").Code == 1 })
			p.Fails(1, "poll", "no progress", "standby")
			if len(p.Records()) != before {
				t.Fatal("the row was published")
			}
			reconnect := func() {
				p.standby.Exec(t, testbed.Value[string](t, p.standby, "SELECT format('ALTER SYSTEM SET primary_conninfo = %L', $1::text)", conninfo))
				p.standby.Exec(t, "SELECT pg_reload_conf()")
				p.awaitReplay()
			}
			if setting == "synchronous_standby_names" {
				p.Fix("standby-away", true, nil, reconnect)
			} else {
				reconnect()
			}
			p.Set("BUDGET=")
			p.Check()
		})
	}
}

func TestAUserWhoCannotSeeTheStandbysIsTold(t *testing.T) {
	p := newPair(t, false)
	p.primary.Exec(t, "CREATE ROLE reader LOGIN REPLICATION PASSWORD 'secret'; GRANT SELECT ON accounts TO reader")
	p.Set("SOURCE="+p.primary.URLAs("reader", "secret"), "ADMIN_SOURCE="+p.primary.URL).Ready()
	configure(t, p.primary, "synchronous_standby_names", "*")
	p.Write(1)
	if o := p.Drain(); !o.Warns("pg_read_all_stats") {
		t.Error(o.Stdout)
	}
	p.Fix("standbys-hidden", false, func(sql string) { p.primary.Exec(t, sql) }, nil)
	p.Write(1)
	p.Check()
}

func TestAStandbyCanBeReadAndPromoted(t *testing.T) {
	t.Run("scheduled", func(t *testing.T) { readAndPromote(t) })
	t.Run("lingering", func(t *testing.T) { readAndPromote(t, "LINGER=true", "BUDGET=4s") })
}

func readAndPromote(t *testing.T, settings ...string) {
	p := newPair(t, true)
	p.awaitReplay()
	p.Set("SOURCE="+p.standby.URL).Fails(1, "setup", "ROWFERRY_ADMIN_SOURCE")
	p.Set("ADMIN_SOURCE=" + p.primary.URL).Ready()
	if n := testbed.Value[int](t, p.primary, "SELECT count(*) FROM pg_replication_slots WHERE slot_type = 'logical'"); n != 0 {
		t.Error("the primary has a slot")
	}
	configure(t, p.standby, "hot_standby_feedback", "off")
	p.Fix("no-standby-feedback", true, func(sql string) { p.standby.Exec(t, sql) }, nil)
	p.Set(settings...)
	stopWriters := p.StartWriters()
	awaitEvents, stopPolls := schedule(p.Workload)
	awaitEvents()
	p.failOver()
	awaitEvents()
	awaitEvents()
	stopWriters()
	stopPolls()
	p.Set("LINGER=", "BUDGET=")
	checkSeamless(p.Workload)
}

func TestASnapshotOnAStandbyWaitsForAWriterFromBeforeItsTableWasAdded(t *testing.T) {
	p := newPair(t, true)
	p.awaitReplay()
	p.Set("SOURCE="+p.standby.URL, "ADMIN_SOURCE="+p.primary.URL).Ready()
	tx, err := p.primary.Pool.Begin(t.Context())
	testbed.Must(t, err)
	_, err = tx.Exec(t.Context(), "INSERT INTO graves VALUES (7, 7)")
	testbed.Must(t, err)
	p.Set("TABLES=public.*").Must("setup")
	if o := p.Must("poll"); o.CaughtUp {
		t.Error(o.Stdout)
	}
	testbed.Must(t, tx.Commit(t.Context()))
	p.awaitReplay()
	p.Drain()
	if rows := harness.ByPosition(p.Records(), "graves"); len(rows) != 1 {
		t.Error(rows)
	}
	p.Must("teardown")
	if n := testbed.Value[int](t, p.standby, "SELECT count(*) FROM pg_replication_slots"); n != 0 {
		t.Error("the slot stays")
	}
}

func TestADemotedPrimaryIsNoReasonToStartAgain(t *testing.T) {
	p := newPair(t, true, "ON_GAP=resnapshot")
	p.Ready().Set("SOURCE="+p.standby.URL).Fails(1, "poll", "is a standby")
	p.Set("SOURCE=" + p.either.URL)
	p.Write(5)
	checkSeamless(p.Workload)
}

func TestDoctorPreparesAnAdoptedSlotForFailover(t *testing.T) {
	p := newPair(t, true, "SLOT_NAME=old", "PUBLICATION_NAME=old")
	p.Ready()
	// As after an upgrade from Postgres 16.
	p.primary.Exec(t, "SELECT pg_copy_logical_replication_slot('old', 'plain')")
	p.primary.Exec(t, "SELECT pg_drop_replication_slot('old'), pg_copy_logical_replication_slot('plain', 'old'), pg_drop_replication_slot('plain')")
	p.Fix("no-failover-slot", false, nil, nil)
	p.Fix("standby-lacks-slot", false, func(sql string) { p.standby.Exec(t, sql) }, p.syncSlot)
}
