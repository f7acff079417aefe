package warehouse

import (
	"testing"

	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const strayRule = `--column-exclude-list=.*\.v`

func TestAStrayRuleErasesNothingWithoutRecordedSettings(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mart) {
		p, db := m.pipeline(threeRows, keepAll, parkBad)
		appendToStream(p, `{"topic":"t","value":{"v":"parked"}}`+"\n")
		p.Must("apply", "--once")
		o := p.Must("apply", "--once", strayRule, "--state", "file://"+t.TempDir())
		m.expect(allRows, "1 a, 2 b, 3 c")
		m.expect("SELECT count(v) FROM @t__history FINAL", "3")
		m.expect(m.pick("SELECT encode(message, 'escape') FROM _rowferry.parked", "SELECT message FROM @_rowferry_parked FINAL"), `{"v":"parked"}`)
		expectWarning(t, o, "no recorded settings")

		db.Exec(t, "UPDATE t SET v = 'last' WHERE id = 1")
		p.Drain()
		p.Must("teardown")
		p.Must("apply", "--once", strayRule)
		m.expect(allRows, "1 last, 2 b, 3 c")
	})
}

func TestWhatWasErasedStaysSoWhileTheStreamIsDrainedAfterTeardown(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, _ := m.pipeline(threeRows+"; ALTER TABLE t ADD gone text DEFAULT 'hunter2', ADD masked text DEFAULT 'hunter2'", keepAll)
	old := streamText(p)
	step(p.Change(`COLUMN_EXCLUDE_LIST=.*\.gone`, `COLUMN_MASK_WITH_3_CHARS=.*\.masked`))
	p.Must("teardown")
	appendToStream(p, old)
	if o := p.Must("apply", "--once"); o.Events != 3 {
		t.Errorf("apply read %d events, want 3", o.Events)
	}
	m.expectNone("hunter2")
}

func TestErasingBeginsOnceSettingsAreRecorded(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, _ := m.pipeline(threeRows + "; ALTER TABLE t ADD note text DEFAULT 'hunter2'")
	p.Must("teardown")
	p.Set(`COLUMN_EXCLUDE_LIST=.*\.note`)
	const heartbeat = "SELECT cursor FROM _rowferry.cursors WHERE shard = 'rowferry:pulse'"
	before, running := m.query(heartbeat), p.Start("apply")
	harness.Eventually(t, "apply is at work", func() bool { return m.query(heartbeat) != before })
	m.expect("SELECT count(note) FROM t", "3")
	p.Must("setup")
	harness.Eventually(t, "apply has dropped the column", func() bool {
		return m.query("SELECT count(*) FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'note'") == "0"
	})
	testbed.Must(t, running.Process.Kill())
	running.Finish()
}

// The command notices other settings only every few seconds, which is time enough to drop a column.
func TestSettingsThatAnotherProcessRecordedLetNothingBeErased(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, _ := m.pipeline(threeRows)
	a := applier(p, m)
	a.Feed = func(options feed.Options) feed.Feed { return &script{Options: options, shard: "none"} }
	testbed.Must(t, a.Settings.ColumnExcludeList.Decode(`.*\.v`))
	_, err := a.Apply(t.Context())
	testbed.Must(t, err)
	m.expect(allRows, "1 a, 2 b, 3 c")
}

func TestRepairNeedsRecordedSettings(t *testing.T) {
	t.Parallel()
	p, _ := onPostgres(t).pipeline(threeRows)
	p.EditState(func(state map[string]any) {
		state["format"] = 1
		delete(state, "settings")
	})
	p.Fails(2, `verify --repair --wait 0s --column-include-list=.*\.id`, "no recorded settings")
	expectEqual(p)
}
