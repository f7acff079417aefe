package warehouse

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// ageHorizon makes the pipeline's horizon half an hour old.
func (m *mart) ageHorizon(pipeline string) {
	m.t.Helper()
	const name = "rowferry:horizon"
	engine, ctx := m.engine(), m.t.Context()
	defer engine.Close()
	cursors, err := engine.Cursors(ctx, pipeline)
	testbed.Must(m.t, err)
	var horizon map[string]any
	testbed.Must(m.t, json.Unmarshal([]byte(cursors[name]), &horizon))
	horizon["at"] = time.Now().Add(-30 * time.Minute)
	text, _ := json.Marshal(horizon)
	testbed.Must(m.t, engine.Atomically(ctx, func() error { return engine.SaveCursors(ctx, pipeline, map[string]string{name: string(text)}) }))
}

// expectDeletedKeys is for a warehouse with one table, t.
func (m *mart) expectDeletedKeys(want string) {
	m.t.Helper()
	from := "@_rowferry_rows_t WHERE _rowferry_deleted"
	if m.postgres != nil {
		from = "_rowferry." + m.query("SELECT tablename FROM pg_tables WHERE schemaname = '_rowferry' AND tablename LIKE 'deleted%'")
	}
	m.expect("SELECT DISTINCT id FROM "+from+" ORDER BY id", want)
}

func TestDeletedKeysGoAndTheirRowsStayDeleted(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mart) {
		p, db := m.pipeline(threeRows)
		if m.clickHouse != nil {
			// No part is merged, so the deleted rows' older versions are still there.
			m.query("ALTER TABLE @t MODIFY SETTING max_bytes_to_merge_at_max_space_in_pool = 1")
		}
		change := func(statements ...string) {
			for _, sql := range statements {
				db.Exec(t, sql)
			}
			step(p)
		}
		later := func() {
			m.ageHorizon(p.Name)
			p.Must("apply", "--once")
		}
		change("INSERT INTO t VALUES (4, 'd'), (5, 'e')")
		change("DELETE FROM t WHERE id IN (1, 4, 5)")
		change("INSERT INTO t VALUES (5, 'again')")
		later()
		old := streamText(p)
		change("INSERT INTO t VALUES (6, 'f')", "DELETE FROM t WHERE id = 6")
		later()
		m.expectDeletedKeys("1, 4, 5, 6")
		later()
		m.expectDeletedKeys("6")
		later()
		m.expectDeletedKeys("")
		m.expect(allRows, "2 b, 3 c, 5 again")

		for line := range strings.Lines(old) {
			if !strings.Contains(line, `"op":"d"`) {
				appendToStream(p, line)
			}
		}
		change("INSERT INTO t VALUES (1, 'new')")
		m.expect(allRows, "1 new, 2 b, 3 c, 5 again")

		m.query(m.pick("DELETE FROM t WHERE id = 2", "DELETE FROM @t WHERE id = 2"))
		p.Must("verify", "--repair", "--wait", "0s")
		m.expect(allRows, "1 new, 2 b, 3 c, 5 again")
	})
}

// lagging has delivered only what was published an hour ago.
type lagging struct{ feed.Feed }

func (l lagging) CatchUp(ctx context.Context) (feed.Reach, error) {
	_, err := l.Feed.CatchUp(ctx)
	return feed.Reach{Partial: true, Until: time.Now().Add(-time.Hour)}, err
}

func TestNothingIsPassedOverWhileAShardLags(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := harness.OnPostgres(t, threeRows, "TOMBSTONES_ON_DELETE=false")
	p.Ready()
	db.Exec(t, "UPDATE t SET v = 'late' WHERE id = 1")
	db.Exec(t, "DELETE FROM t WHERE id = 2")
	p.Drain()
	a := applier(p, m)
	whole := a.Feed
	a.Feed = func(options feed.Options) feed.Feed {
		s := whole(options).(*script)
		s.shard, s.messages = "prompt", append(s.messages[:3:3], s.messages[4:]...)
		return lagging{s}
	}
	for range 3 {
		_, err := a.Apply(t.Context())
		testbed.Must(t, err)
		m.ageHorizon(p.Name)
	}
	m.expect(allRows, "1 a, 3 c")
	a.Feed = whole
	_, err := a.Apply(t.Context())
	testbed.Must(t, err)
	m.expect(allRows, "1 late, 3 c")
}
