package triggers

import (
	"fmt"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestWhatTriggersMissIsAGap(t *testing.T) {
	t.Parallel()
	const unseen = "UPDATE items SET name = 'unseen'"
	for name, c := range map[string]struct {
		phrase string
		stage  func(r *rig)
	}{
		"a dropped trigger": {"disabled or dropped", func(r *rig) { r.dropTrigger(); r.exec(unseen) }},
		"a trigger that was away for a while": {"disabled or dropped", func(r *rig) {
			if r.postgres != nil {
				r.exec(fmt.Sprintf("ALTER TABLE items DISABLE TRIGGER %s_capture_update; %s; ALTER TABLE items ENABLE ALWAYS TRIGGER %[1]s_capture_update", r.Name, unseen))
				return
			}
			name := r.updateTrigger()
			body := r.text("SELECT action_statement FROM information_schema.triggers WHERE trigger_name = '" + name + "'")
			r.exec("DROP TRIGGER " + name + "; " + unseen + "; DO SLEEP(0.02)")
			r.exec("CREATE TRIGGER " + name + " AFTER UPDATE ON items FOR EACH ROW " + body)
		}},
		"a swapped table": {"replaced", func(r *rig) {
			r.exec("ALTER TABLE items RENAME TO former; " + items + "; INSERT INTO items VALUES (1, 'unseen')")
		}},
		"an emptied log": {"emptied", func(r *rig) { r.exec(unseen + "; TRUNCATE " + r.log("changes")) }},
		"a dropped log":  {"dropped", func(r *rig) { r.exec(unseen + "; DROP TABLE " + r.log("changes")) }},
		"a restored database": {"behind the checkpoint", func(r *rig) {
			r.exec(unseen + "; UPDATE " + r.log("control") + " SET batch = batch - 1")
		}},
		"another reader": {"ahead of the checkpoint", func(r *rig) {
			r.exec(unseen + "; DELETE FROM " + r.log("changes") + " WHERE id > 0; UPDATE " + r.log("control") + " SET batch = batch + 1")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(_ *testing.T, r *rig) {
				r.ready(items, "TABLES="+r.table("items"), "NEW_TABLES=warn")
				r.exec("INSERT INTO items VALUES (1, 'a')")
				r.Drain()
				r.exec("UPDATE items SET name = 'in the backlog'")
				c.stage(r)
				if len(r.Findings("gap")) != 1 {
					r.t.Fatal("doctor does not see the gap before a poll has")
				}
				r.Fails(1, "setup", "changes may be missing", c.phrase)
				r.Fails(1, "poll", "changes may be missing", c.phrase)
				r.Fix("gap", true, r.exec, nil)
				r.Drain()
				r.exec("INSERT INTO items VALUES (2, 'b')")
				r.expectItems(map[int]string{1: "unseen", 2: "b"})
			})
		})
	}
}

func TestAChangeThatVanishesFromABatchIsAGap(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		r.ready(items)
		r.fill(1, 3)
		r.exec(fmt.Sprintf("INSERT INTO %s SELECT 1, generation, '[[1,3]]' FROM %s; UPDATE %[2]s SET batch = 1; DELETE FROM %s WHERE id = 2", r.log("batches"), r.log("control"), r.log("changes")))
		r.Fails(1, "poll", "something else has deleted changes")
	})
}

func TestABacklogFromBeforeAGapDoesNotFollowTheSnapshotThatMendsIt(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items, "SNAPSHOT_WINDOW=500ms", "MAX_EVENTS_PER_SECOND=8000")
	r.fill(1, 40_001) // The last is in a third batch, which a window could overtake.
	r.exec("ALTER TABLE items DISABLE TRIGGER USER; DELETE FROM items WHERE id < 40001; UPDATE items SET name = 'unseen'")
	r.Must("recover")
	records := r.Next()
	same(t, []string{`c {"id":40001} {"id":40001,"name":"item"}`, `r {"id":40001} {"id":40001,"name":"unseen"}`}, lines(records[len(records)-2:]))
}

func TestAnotherDatabaseIsNoGapToRemember(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		r.ready(items)
		elsewhere := engines[r.either("postgres", "mariadb")](t)
		r.Fails(1, "poll --source "+elsewhere.suite.URL, "another server or database")
		r.Fails(2, "setup --admin-source "+elsewhere.suite.URL, "different databases")
		r.exec("INSERT INTO items VALUES (1, 'a')")
		r.expect(`c {"id":1} {"id":1,"name":"a"}`)
	})
}

func TestTheGuardStopsTheRecordingWithThePollersOwnRights(t *testing.T) {
	onBoth(t, func(t *testing.T, r *rig) {
		poller, url, _ := r.account("poller")
		r.ready(items+"; GRANT SELECT"+r.either("", ", TRIGGER")+" ON items TO "+poller, "SOURCE="+url, "ADMIN_SOURCE="+r.suite.URL)
		retained := func() int64 { return *r.Status().RetainedBytes }
		r.fill(1, 12000)
		if size := retained(); size < 12000*50 || size > 12000*500 {
			t.Errorf("12000 small changes are said to take %d bytes", size)
		}
		r.Drain()
		same(t, 0, retained())

		r.exec("DELETE FROM items WHERE id > 2")
		r.Set("ADMIN_SOURCE=", "GUARD_WARN_AT=1MB", "GUARD_DROP_AT=1MB")
		r.Fails(1, "poll", "the guard gave up")
		r.Fails(1, "poll", "the guard gave up")
		r.exec("UPDATE items SET name = 'unseen'")
		same(t, 0, retained())
		r.expectEmptyLog()

		if r.maria != nil { // There the triggers are gone.
			r.Set("ADMIN_SOURCE=" + r.suite.URL).Must("recover")
		} else { // Here nothing waits for a transaction that wrote while nothing was recorded, so the snapshot has to.
			open := r.begin("UPDATE items SET name = 'unseen and late' WHERE id = 1")
			r.Must("recover")
			if outcome := r.Must("poll"); outcome.CaughtUp || outcome.Events > 0 {
				t.Fatal("the snapshot did not wait for the open transaction")
			}
			testbed.Must(t, open.Commit())
		}
		r.Drain()
		r.exec("DELETE FROM items WHERE id = 2")
		records := lines(r.Next())
		same(t, []string{`r {"id":1} {"id":1,"name":"` + r.either("unseen and late", "unseen") + `"}`, `r {"id":2} {"id":2,"name":"unseen"}`, `d {"id":2}`}, records[12000:])
	})
}

func TestAPollRecoversFromAnEmptiedLogWithItsOwnRights(t *testing.T) {
	onBoth(t, func(_ *testing.T, r *rig) {
		poller, url, _ := r.account("poller")
		r.ready(items+"; GRANT SELECT"+r.either("", ", TRIGGER")+" ON items TO "+poller, "SOURCE="+url, "ADMIN_SOURCE="+r.suite.URL)
		r.exec("INSERT INTO items VALUES (1, 'unseen'); TRUNCATE " + r.log("changes"))
		r.Set("ADMIN_SOURCE=", "ON_GAP=resnapshot").Drain()
		r.exec("INSERT INTO items VALUES (2, 'b')")
		r.expectItems(map[int]string{1: "unseen", 2: "b"})
	})
}
