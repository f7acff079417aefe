package drift

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

var (
	seed   = flag.Uint64("seed", 1, "decides the writes, the migrations and the kills")
	rounds = flag.Int("rounds", 5, "how often the warehouse is compared with the source")
)

// In a statement, #n is a new number, #id a key, and #col one of the columns that come and go.
var (
	writes = []string{
		"INSERT INTO t (id, m) VALUES (#id, (SELECT min(m) FROM t)), (#id + 1, NULL) ON CONFLICT DO NOTHING", "UPDATE t SET v = '#n' WHERE id % 7 = #id % 7",
		"DELETE FROM t WHERE id % 23 = #id % 23", "UPDATE t SET id = #id WHERE id = (SELECT max(id) FROM t)",
	}
	migrations = []string{
		"ALTER TABLE t ADD c#n int DEFAULT #n", "ALTER TABLE t ADD c#n serial", "ALTER TABLE t DROP #col", "ALTER TABLE t RENAME #col TO c#n",
		"ALTER TABLE t ALTER v TYPE int USING v::int + 1", "ALTER TABLE t ALTER v TYPE bigint USING v::int", "ALTER TABLE t ALTER v TYPE text",
		"DO $$ BEGIN EXECUTE format('ALTER TYPE mood RENAME VALUE %L TO %L', enum_first(NULL::mood), 'm#n'); END $$",
		"VACUUM FULL t", "TRUNCATE p#part", "DROP TABLE p#part", "ALTER TABLE t DETACH PARTITION p#part", "UPDATE p#part SET v = '#n'",
		"ALTER TABLE t ATTACH PARTITION p#part FOR VALUES FROM (#part00) TO (#part00 + 100)",
		"CREATE TABLE p#part PARTITION OF t FOR VALUES FROM (#part00) TO (#part00 + 100)",
	}
)

func TestRandomMigrationsAndKillsEndEqual(t *testing.T) {
	bothWays(t, func(t *testing.T, capture string) {
		schema := "CREATE TYPE mood AS ENUM ('sad', 'ok'); CREATE TABLE t (id int PRIMARY KEY, v int, m mood, c0 int) PARTITION BY RANGE (id)"
		for part := 1; part <= 4; part++ {
			schema += fmt.Sprintf("; CREATE TABLE p%d PARTITION OF t FOR VALUES FROM (%[1]d00) TO (%[1]d00 + 100)", part)
		}
		c := copyOf(t, capture, schema+"; INSERT INTO t SELECT g, g, 'sad' FROM generate_series(100, 499, 9) g", "TABLES=public.t")
		random, number, survived := rand.New(rand.NewPCG(*seed, uint64(len(capture)))), 0, 0
		// try reports whether the server took a statement. Many do not fit the table as it then is.
		try := func(choices []string) bool {
			columns := append(testbed.Column[string](t, c.source, "SELECT attname::text FROM pg_attribute WHERE attrelid = 't'::regclass AND attname ~ '^c\\d' ORDER BY attnum"), "none")
			number++
			statement := strings.NewReplacer("#n", fmt.Sprint(number), "#id", fmt.Sprint(100+random.IntN(399)), "#part", fmt.Sprint(1+random.IntN(4)),
				"#col", columns[random.IntN(len(columns))]).Replace(choices[random.IntN(len(choices))])
			_, err := c.source.Pool.Exec(t.Context(), statement)
			if err == nil {
				t.Log(statement)
			}
			return err == nil
		}
		for range *rounds {
			for range 4 {
				if try(migrations) {
					survived++
				}
				run := c.Start([][]string{{"poll"}, {"poll"}, {"apply", "--once"}}[random.IntN(3)]...)
				try(writes)
				try(writes)
				time.Sleep(time.Duration(random.IntN(250)) * time.Millisecond)
				_ = run.Process.Kill()
				run.Finish()
				c.ExpireLease()
			}
			c.settle()
			c.expectEqual("t")
		}
		t.Logf("%d migrations were survived", survived)
	})
}
