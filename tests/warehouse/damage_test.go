package warehouse

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/poller/warehouse/verify"
)

// damageTypes give, for a number g, a value that no other number gives.
var damageTypes = []string{
	"g", "g::bigint << 33", "'v' || g", "(g / 4.0)::numeric(9,2)", "date '2024-02-01' + g", "md5(g::text)::uuid",
	"timestamptz '2024-02-01 00:00+00' + g * interval '1.5 s'", "decode(md5(g::text), 'hex')",
}

// victim is a table whose columns are c0, c1 and so on. The first of them are its key, if it has one.
type victim struct {
	name                 string
	columns, keys, count int
}

func (v victim) create(r *rand.Rand) string {
	var values, key []string
	for i := range v.columns {
		if values = append(values, fmt.Sprintf("%s AS c%d", damageTypes[r.IntN(len(damageTypes))], i)); i < v.keys {
			key = append(key, fmt.Sprint("c", i))
		}
	}
	identity := "REPLICA IDENTITY FULL"
	if v.keys > 0 {
		identity = "ADD PRIMARY KEY (" + strings.Join(key, ", ") + ")"
	}
	return fmt.Sprintf("CREATE TABLE %s AS SELECT %s, 'x' AS left_out FROM generate_series(1, %d) g; ALTER TABLE %[1]s %[4]s;", v.name, strings.Join(values, ", "), v.count, identity)
}

// damage harms the table in the warehouse, and returns how many differences of which kind that makes.
func (v victim) damage(m *mart, r *rand.Rand, way int) map[string]int {
	row := func(i int) string {
		return fmt.Sprintf("(SELECT c0 FROM @%s FINAL ORDER BY c0 LIMIT 1 OFFSET %d)", v.name, i)
	}
	update := func(assignment, where string) {
		m.query(fmt.Sprintf(m.pick("UPDATE %s SET %s WHERE %s", "ALTER TABLE @%s UPDATE %s WHERE %s SETTINGS mutations_sync = 2"), v.name, assignment, where))
	}
	some := 1 + r.IntN(v.count)
	switch {
	case way == 0:
		m.query("DROP TABLE @" + v.name)
		return map[string]int{"missing": v.count}
	case way == 1:
		m.query("TRUNCATE TABLE @" + v.name)
		return map[string]int{"missing": v.count}
	case way == 2 && v.keys > 0 && v.columns > v.keys:
		update(fmt.Sprintf("c%d = NULL", v.keys+r.IntN(v.columns-v.keys)), "c0 <= "+row(some-1))
		return map[string]int{"changed": some}
	case way == 3 && m.postgres != nil:
		m.query(fmt.Sprintf("ALTER TABLE %s DROP CONSTRAINT %[1]s_pkey; INSERT INTO %[1]s SELECT * FROM %[1]s WHERE c0 = %s", v.name, row(some-1)))
		return map[string]int{"repeated": 1}
	}
	m.query(fmt.Sprintf("DELETE FROM @%s WHERE c0 <= %s", v.name, row(some-1)))
	return map[string]int{"missing": some}
}

func TestVerifyFindsAnyDamageToAnyTable(t *testing.T) {
	onBoth(t, func(t *testing.T, m *mart) {
		const ways = 6
		r := rand.New(rand.NewPCG(*seeds, 2))
		var schema string
		var victims []victim
		for i := range 4 * ways {
			v := victim{name: fmt.Sprint("t", i), columns: 1, keys: 1, count: 1 + r.IntN(9)}
			if i >= ways {
				v.columns = 1 + r.IntN(4)
				v.keys = r.IntN(min(v.columns, 2) + 1)
			}
			schema, victims = schema+v.create(r), append(victims, v)
		}
		p, db := m.pipeline(schema, `COLUMN_EXCLUDE_LIST=.*\.left_out`)
		expectEqual(p)

		want, got := map[string]map[string]int{}, map[string]map[string]int{}
		for i, v := range victims {
			if i%ways < ways-1 {
				want["public."+v.name] = v.damage(m, r, i%ways)
				continue
			}
			// No poll follows, so the warehouse keeps these rows.
			some := 1 + r.IntN(v.count)
			db.Exec(t, fmt.Sprintf("DELETE FROM %s WHERE c0 IN (SELECT c0 FROM %[1]s LIMIT %d)", v.name, some))
			want["public."+v.name] = map[string]int{"extra": some}
		}
		for line := range strings.Lines(p.Fails(1, "verify --wait 0s", "differs from the source").Stdout) {
			var d verify.Difference
			if json.Unmarshal([]byte(line), &d) != nil || d.Kind == "" {
				continue
			}
			if got[d.Table] == nil {
				got[d.Table] = map[string]int{}
			}
			got[d.Table][d.Kind]++
		}
		for _, name := range slices.Sorted(maps.Keys(want)) {
			if !maps.Equal(got[name], want[name]) {
				t.Errorf("in %s verify found %v, want %v", name, got[name], want[name])
			}
		}
	})
}
