package sourcesuite

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// manyTables has tables that are empty, that fit in a chunk, and that need several.
func manyTables(t *testing.T, db Database) {
	const tables = 40
	want := map[string]int64{}
	for n := range tables {
		statements := []string{fmt.Sprintf("CREATE TABLE t%d (id int PRIMARY KEY, v%[1]d int)", n)}
		for id := range n % 8 {
			statements = append(statements, fmt.Sprintf("INSERT INTO t%d (id, v%[1]d) VALUES (%d, 0)", n, id))
		}
		testbed.Must(t, db.Transact(t.Context(), statements...))
		want[fmt.Sprint("t", n)] = int64(n % 8)
	}
	p := harness.New(t, db.Name, db.URL, "TABLES="+db.Schema+".*", "CHUNK_ROWS=5", "WORKERS=2").Set(db.Settings...)
	p.Must("setup")
	published, recorded := map[string]int64{}, map[string]int64{}
	for name := range want {
		published[name] = 0
	}
	harness.Eventually(t, "the snapshots are done", func() bool { return p.Must("poll").Snapshots == nil })
	for _, record := range p.Records() {
		published[record.Event.Source.Table]++
	}
	for name := range want {
		var finished []events.Snapshot
		testbed.Must(t, poller.Load(t.Context(), p.Store, events.SnapshotsKey(p.Name, db.Schema, name), &finished))
		for _, record := range finished {
			recorded[name] += record.Rows
		}
	}
	if difference := cmp.Diff(want, published) + cmp.Diff(want, recorded); difference != "" {
		t.Error(difference)
	}
}
