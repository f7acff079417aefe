package relay

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestABacklogFitsTheServersTemporaryFiles(t *testing.T) {
	p, db := alone(t, map[string]string{"temp_file_limit": "1MB", "work_mem": "64kB"})
	db.Exec(t, "ALTER TABLE t ADD body text")
	next := 1
	insert := func(transactions, rows, bytes int) (first int) {
		first, next = next, next+transactions*rows
		db.Exec(t, fmt.Sprintf("DO $$ BEGIN FOR low IN %d..%d BY %d LOOP INSERT INTO t SELECT g, repeat('x', %d) FROM generate_series(low, low + %[3]d - 1) g; COMMIT; END LOOP; END $$",
			first, next-1, rows, bytes))
		return first
	}
	expectFrom := func(first int) {
		t.Helper()
		records := p.Next()
		for i, record := range records {
			if want := fmt.Sprintf(`{"id":%d}`, first+i); string(record.Key) != want {
				t.Fatalf("got the row %s in place of %s", record.Key, want)
			}
		}
		if len(records) != next-first {
			t.Fatalf("%d of %d rows came", len(records), next-first)
		}
		harness.Eventually(t, "no copy is left", func() bool { return len(slots(t, db)) == 1 })
	}
	refusals := func() int { return strings.Count(db.Server.Log(), "exceeds temp_file_limit") }

	p.Set("REPLICATION_PROTOCOL=false")
	if expectFrom(insert(60, 50, 1000)); refusals() > 0 {
		t.Errorf("the server refused %d calls for ordinary rows", refusals())
	}

	// These take a fiftieth of their size in the WAL. One run finds that out, and the next knows.
	expectFrom(insert(20, 5, 20_000))
	before := refusals()
	if expectFrom(insert(20, 5, 20_000)); before == 0 || refusals() > before {
		t.Errorf("the server refused %d calls for compressed rows, and then %d more", before, refusals()-before)
	}

	first := insert(1, 1500, 1000)
	insert(3, 5, 10)
	p.Fails(1, "poll", "temp_file_limit", "alone", "replication connection")
	p.Set("REPLICATION_PROTOCOL=")
	expectFrom(first)

	// This one is prefetched, since much WAL follows it, of which nothing is captured.
	first = insert(1, 1500, 1000)
	db.Exec(t, "SELECT pg_logical_emit_message(true, 'other', repeat('x', 40 << 20))")
	expectFrom(first)
	if held := testbed.Value[int](t, db, "SELECT (pg_current_wal_flush_lsn() - confirmed_flush_lsn)::int FROM pg_replication_slots"); held > 1<<20 {
		t.Errorf("the slot is %d bytes behind", held)
	}
}
