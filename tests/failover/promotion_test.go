package failover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/sourcesuite"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestAPatroniSwitchoverLosesNothingAndNeedsNoCommand(t *testing.T) {
	t.Parallel()
	cluster := testbed.NewPatroni(t)
	first := cluster.Nodes[0].NewDatabase(t)
	db := first.Among(t, cluster.Nodes[:]...)
	w := sourcesuite.NewWorkload(t, sourcesuite.Postgres(db), 50, "BUDGET=10s")
	cluster.Configure(fmt.Sprintf(`{"ignore_slots": [{"name": %q}]}`, db.Name))
	w.Ready()
	usable := func(node int) func() bool {
		replica := first.On(t, cluster.Nodes[node])
		return func() (ready bool) {
			// Patroni restarts the replica to give it the slot, and then waits until its rows are protected.
			_ = replica.Pool.QueryRow(t.Context(), "SELECT pg_is_in_recovery() FROM pg_replication_slots WHERE slot_name = $1", db.Name).Scan(&ready)
			return ready
		}
	}
	w.Fix("standby-lacks-slot", false, func(sql string) { first.On(t, cluster.Nodes[1]).Exec(t, sql) }, func() {
		cluster.Configure(fmt.Sprintf(`{"slots": {%q: {"type": "logical", "database": %[1]q, "plugin": "pgoutput"}}}`, db.Name))
		harness.Eventually(t, "the replica has the slot", usable(1))
	})

	stopWriters := w.StartWriters()
	awaitEvents, stopPolls := schedule(w)
	for leader := range 2 {
		awaitEvents()
		harness.Eventually(t, "the replica has the slot", usable(1-leader))
		harness.Eventually(t, "Patroni switches over", func() bool { return cluster.SwitchOver(leader) })
		harness.Eventually(t, "the pipeline is on the new timeline", func() bool {
			return w.State()["source"].(map[string]any)["server"].(map[string]any)["timeline"] == fmt.Sprintf("%08X", leader+2) || t.Failed()
		})
	}
	awaitEvents()
	stopWriters()
	stopPolls()
	checkSeamless(w)
}

func TestAPromotionWithASyncedSlotLosesNothingAndNeedsNoCommand(t *testing.T) {
	for name, settings := range map[string][]string{"scheduled": {"BUDGET=10s"}, "lingering": {"BUDGET=3s", "LINGER=true"}} {
		t.Run(name, func(t *testing.T) {
			p := newPair(t, true)
			p.Ready()
			p.syncSlot()
			configure(t, p.primary, "synchronized_standby_slots", "standby")
			p.Set(settings...)
			stopWriters := p.StartWriters()
			awaitEvents, stopPolls := schedule(p.Workload)
			awaitEvents()
			p.failOver()
			awaitEvents()
			awaitEvents()
			stopWriters()
			stopPolls()
			p.Set("LINGER=")
			checkSeamless(p.Workload)
		})
	}
}

func TestAFailoverWithoutTheSlotStopsLoudlyOrConverges(t *testing.T) {
	p := newPair(t, false)
	p.Ready()
	p.Write(20)
	p.awaitReplay()
	p.failOver()
	p.Write(20)
	p.Fails(1, "poll", gap, "did not survive a failover")
	if status := p.Status(); status.State != "gap" {
		t.Errorf("%+v", status)
	}
	stop := p.StartWriters()
	if o := p.Set("ON_GAP=resnapshot").Must("poll"); !o.Warns(gap) {
		t.Error(o.Stdout)
	}
	stop()
	checkConverged(p.Workload)
}

func TestAForkBelowWhatWasPublishedIsAGap(t *testing.T) {
	p := newPair(t, true)
	p.Ready()
	p.syncSlot()
	p.cutOff()
	p.primary.Exec(t, insert(1000))
	p.Drain()
	p.failOver()
	p.Write(100) // The new timeline passes the checkpoint, so that only its history tells.
	p.Fails(1, "poll", gap, "may have been published")
	p.Must("recover")
	checkConverged(p.Workload)
}

func TestALargeValueReadFromACommitThatIsLostIsAGap(t *testing.T) {
	p := newPair(t, true)
	p.primary.Exec(t, "CREATE TABLE notes (id int PRIMARY KEY, n int, body text); ALTER TABLE notes ALTER body SET STORAGE EXTERNAL; INSERT INTO notes VALUES (1, 0, repeat('a', 3000))")
	p.Set("TABLES=public.*").Ready()
	p.syncSlot()
	p.primary.Exec(t, "UPDATE notes SET n = 1")
	p.cutOff()
	doomed, err := p.primary.Pool.Begin(t.Context())
	testbed.Must(t, err)
	_, err = doomed.Exec(t.Context(), "LOCK notes; UPDATE notes SET body = repeat('lost', 3000)")
	testbed.Must(t, err)
	run := p.Start("poll")
	harness.Eventually(t, "the run waits to read the value", func() bool {
		return testbed.Value[bool](t, p.primary, "SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'notes'::regclass AND NOT granted)")
	})
	testbed.Must(t, doomed.Commit(t.Context()))
	if o := run.Finish(); o.Code != 0 || !strings.Contains(harness.ByArrival(p.Records(), "notes")[`{"id":1}`], "lost") {
		t.Fatalf("the run did not publish the newer value: %s", o.Stderr)
	}
	p.failOver()
	p.Write(100)
	p.Fails(1, "poll", gap, "may have been published")
}

func TestAForkBelowWhatAKilledRunPublishedIsAGap(t *testing.T) {
	p := newPair(t, true)
	p.OnAWS(testbed.AWSOptions{}).Ready()
	p.syncSlot()
	p.cutOff()
	p.primary.Exec(t, insert(1000))
	applied, killed := make(chan struct{}), make(chan struct{})
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{LoseReply: func() bool {
		close(applied)
		<-killed
		return true
	}})
	run := p.Start("poll")
	<-applied
	_ = run.Process.Kill()
	run.Finish()
	close(killed)
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	p.ExpireLease()
	p.failOver()
	p.Fails(1, "poll", gap, "may have been published")
}

func TestAnIdleCheckpointPastTheForkIsNoGap(t *testing.T) {
	p := newPair(t, true)
	p.Ready()
	p.syncSlot()
	p.cutOff()
	p.primary.Exec(t, "CREATE TABLE noise AS SELECT generate_series(1, 20000)")
	p.Drain()
	p.failOver()
	p.Write(20) // These lie below the old checkpoint's place.
	checkSeamless(p.Workload)
}

func TestAFailoverInASnapshotWindowIsAGapOfItsTable(t *testing.T) {
	p := newPair(t, true)
	p.Ready()
	p.syncSlot()
	run := p.Set("SNAPSHOT_ROWS_PER_SECOND=1", "SNAPSHOT_WINDOW=5s", "CHUNK_ROWS=1").Start("snapshot", "public.accounts")
	harness.Eventually(t, "a window is open", func() bool { return p.State()["window"] != nil })
	_ = run.Process.Kill()
	run.Finish()
	p.ExpireLease()
	p.awaitReplay()
	p.failOver()
	p.Set("SNAPSHOT_ROWS_PER_SECOND=", "CHUNK_ROWS=").Fails(1, "poll", gap, "snapshot window")
	p.Must("recover")
	p.Write(10)
	p.Check()
}

func TestAFailoverBetweenSnapshotWindowsIsNoGap(t *testing.T) {
	p := newPair(t, true)
	p.Ready()
	p.syncSlot()
	p.Set("SNAPSHOT_ROWS_PER_SECOND=5", "SNAPSHOT_WINDOW=10s", "BUDGET=2s").Must("snapshot", "public.accounts")
	harness.Eventually(t, "a run ends with its window closed", func() bool { return p.Must("poll").Events > 0 && p.State()["window"] == nil })
	p.awaitReplay()
	p.failOver()
	p.Set("SNAPSHOT_ROWS_PER_SECOND=", "BUDGET=")
	p.Check()
}

func TestAnOldPrimaryThatCameBackIsNotFollowedUnattended(t *testing.T) {
	p := newPair(t, true, "ON_GAP=resnapshot")
	p.Ready()
	p.syncSlot()
	p.awaitReplay()
	p.failOver()
	p.Write(5)
	p.Drain()
	testbed.Must(t, p.primary.Server.Restart(t.Context()))
	p.Set("SOURCE="+p.primary.URL).Fails(1, "poll", gap, "old primary")
	p.Set("SOURCE=" + p.standby.URL)
	checkSeamless(p.Workload)
}

func TestAPointInTimeRestoreIsCaught(t *testing.T) {
	t.Parallel()
	server := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"wal_keep_size": "1GB"}})
	db := server.NewDatabase(t)
	w := sourcesuite.NewWorkload(t, sourcesuite.Postgres(db), 50)
	w.Ready()
	image := server.Clone(t)
	db.Exec(t, "SELECT pg_create_restore_point('before')")
	w.Write(20)
	w.Drain()
	db.Exec(t, "SELECT pg_switch_wal()")
	image.Recover(t, server, "before")
	restored := db.On(t, image)
	w.DB = sourcesuite.Postgres(restored)
	w.Write(200) // The slot is there, and the WAL passes the checkpoint.
	w.Set("SOURCE="+restored.URL).Fails(1, "poll", gap, "point-in-time restore")
	w.Must("recover")
	checkConverged(w)
}
