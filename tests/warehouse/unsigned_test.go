package warehouse

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
)

func TestUnsignedNumbersBeyondALongKeepTheirValues(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mart) {
		// The signed columns stand for those that the first release made of unsigned ones.
		p, db := harness.OnMariaDB(t, `CREATE TABLE t (id bigint unsigned PRIMARY KEY, v bigint unsigned); CREATE TABLE old (id bigint PRIMARY KEY, v bigint);
			INSERT INTO t VALUES (1, 18446744073709551615), (9223372036854775808, 2), (18446744073709551614, 3), (18446744073709551615, 4); INSERT INTO old VALUES (1, 1), (2, 2)`,
			"WAREHOUSE="+m.url, "WAREHOUSE_SCHEMA="+m.pick("public", ""), "WAREHOUSE_HISTORY_TABLES=*", "CHUNK_ROWS=2")
		p.Ready()
		db.Exec(t, "DELETE FROM t WHERE v = 3; UPDATE t SET v = 9223372036854775809 WHERE v = 2; DELETE FROM old WHERE id = 2")
		step(p)
		if !strings.Contains(streamText(p), `"after":{"id":9223372036854775808,"v":9223372036854775809}`) {
			t.Errorf("the stream does not have them as numbers: %s", streamText(p))
		}
		m.expect(allRows, "1 18446744073709551615, 9223372036854775808 9223372036854775809, 18446744073709551615 4")
		expectEqual(p)

		db.Exec(t, "ALTER TABLE old MODIFY id bigint unsigned, MODIFY v bigint unsigned")
		p.Must("setup")
		db.Exec(t, "INSERT INTO old VALUES (3, 9223372036854775807)")
		step(p)
		m.expect(m.pick("SELECT DISTINCT pg_typeof(id) FROM old", "SELECT DISTINCT toTypeName(id) FROM @old"), m.pick("bigint", "Int64"))
		db.Exec(t, "INSERT INTO old VALUES (18446744073709551615, 9223372036854775808)")
		if o := p.Fails(1, "verify --wait 0s"); !strings.Contains(o.Stdout, `"missing","key":{"id":"18446744073709551615"}`) {
			t.Errorf("verify does not name the row: %s%s", o.Stdout, o.Stderr)
		}
		step(p)
		m.expect("SELECT id, v FROM @old FINAL ORDER BY id", "1 1, 3 9223372036854775807, 18446744073709551615 9223372036854775808")
		m.expect("SELECT max(id) FROM @old__history FINAL", "18446744073709551615")
		expectEqual(p)
	})
}
