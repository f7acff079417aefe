package warehouse

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// refused has a table t that the warehouse has refused a row of, and a table u that has changed since.
func refused(m *mart) (*harness.Pipeline, *testbed.Database) {
	p, db := m.pipeline(threeRows+"; ALTER TABLE t ADD day date; CREATE TABLE u (id int PRIMARY KEY)", "WAREHOUSE_HISTORY_TABLES=public.t")
	if m.postgres != nil {
		m.query("ALTER TABLE t ADD CONSTRAINT mine CHECK (day::text NOT LIKE '%BC')")
	}
	for i, sql := range []string{"UPDATE t SET day = '0044-03-15 BC' WHERE id = 1", "DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'd')"} {
		db.Exec(m.t, fmt.Sprintf("%s; INSERT INTO u VALUES (%d)", sql, i))
		p.Drain()
		p.Fails(1, "apply --once", "public.t waits", "the warehouse refuses")
	}
	m.expect("SELECT count(*) FROM @u FINAL", "2")
	m.expect(allRows, "1 a, 2 b, 3 c")
	return p, db
}

func TestARefusedTableWaitsByItselfAndMissesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mart) {
		p, _ := refused(m)
		if w := p.Status().Warehouse; w.LagSeconds == nil || len(w.Waiting) != 1 || !strings.Contains(w.Waiting["public.t"], "TEXT_COLUMNS") {
			t.Errorf("status says %+v", w)
		}
		if len(p.Findings("warehouse-table-waits")) != 1 || !strings.Contains(p.Fails(1, "verify --wait 0s").Stdout, `"waiting"`) {
			t.Error("doctor or verify does not name the table")
		}
		if m.postgres != nil {
			m.query("ALTER TABLE t DROP CONSTRAINT mine")
		} else {
			p.Set(`WAREHOUSE_TEXT_COLUMNS=public\.t\.day`)
		}
		p.Must("apply", "--once")
		m.expect("SELECT _rowferry_op FROM @t__history FINAL ORDER BY _rowferry_position", "r, r, r, u, d, c")
		if expectEqual(p); len(p.Status().Warehouse.Waiting) > 0 {
			t.Error("it still waits")
		}
	})
}

func TestATableThatWaitsKeepsItsHorizon(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := m.pipeline(threeRows)
	db.Exec(t, "DELETE FROM t WHERE id = 3")
	step(p)
	// As if another shard had brought a later delete.
	m.query("UPDATE _rowferry.notes SET value = 'f' WHERE name = 'deleted'; ALTER TABLE t ADD CONSTRAINT mine CHECK (v <> 'new')")
	db.Exec(t, "UPDATE t SET v = 'new' WHERE id = 1")
	p.Drain()
	db.Exec(t, "DELETE FROM t WHERE id = 2")
	p.Drain()
	for range 3 {
		m.ageHorizon(p.Name)
		p.Fails(1, "apply --once", "public.t waits")
	}
	m.query("ALTER TABLE t DROP CONSTRAINT mine")
	p.Must("apply", "--once")
	m.expect(allRows, "1 new")
}

func TestATableThatWaitedPastTheRetentionGetsASnapshot(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, _ := refused(m)
	// Only the table's own place is out of the stream's reach.
	testbed.Must(t, os.Truncate(p.StreamFile(), 0))
	m.query("DELETE FROM _rowferry.cursors WHERE shard NOT LIKE 'rowferry:%'; ALTER TABLE t DROP CONSTRAINT mine")
	expectWarning(t, p.Must("apply", "--once"), "A snapshot of it is requested")
	if len(p.Status().Warehouse.Stale) != 1 {
		t.Error("status does not call it stale")
	}
	step(p)
	m.expect(allRows, "1 a, 3 c, 4 d")
	expectEqual(p)
}

func TestAViewThatCannotFollowIsNotDropped(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := m.pipeline(threeRows + "; CREATE TABLE u (id int PRIMARY KEY)")
	m.query("CREATE VIEW loud AS SELECT upper(v) FROM t")
	db.Exec(t, "ALTER TABLE t ALTER v TYPE int USING id * 2; INSERT INTO u VALUES (1)")
	p.Drain()
	p.Fails(1, "apply --once", "the view public.loud cannot follow")
	m.expect("SELECT min(upper), max(id) FROM loud, u", "A 1")

	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	testbed.Must(t, listener.Close())
	process := p.Start("apply", "--listen", listener.Addr().String())
	harness.Eventually(t, "the metrics count the table", func() bool {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+listener.Addr().String()+"/metrics", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return strings.Contains(string(text), `rowferry_warehouse_tables_waiting{pipeline="`+p.Name+`"} 1`) && strings.Contains(string(text), "rowferry_warehouse_lag_seconds")
	})
	testbed.Must(t, process.Process.Kill())
	process.Finish()

	m.query("DROP VIEW loud")
	p.Must("apply", "--once")
	m.expect(allRows, "1 2, 2 4, 3 6")
}
