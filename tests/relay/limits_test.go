package relay

import (
	"crypto/sha256"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestACapSlowsTheLogAndTheWorkersAndFailsNoRun(t *testing.T) {
	t.Parallel()
	for _, limit := range []string{"MAX_EVENTS_PER_SECOND=300", "MAX_BYTES_PER_SECOND=150000"} {
		p, db := harness.OnPostgres(t, oneTable+"; INSERT INTO t SELECT generate_series(1, 3000)", "CHUNK_ROWS=100", "BUDGET=4s")
		p.Must("setup")
		for _, work := range []string{"SELECT", "INSERT INTO t SELECT generate_series(3001, 6000)"} {
			db.Exec(t, work)
			// An event has over 500 bytes, so either cap allows 1200 in a budget.
			if outcome := p.Set(limit).Must("poll"); outcome.CaughtUp || outcome.Events > 1200 {
				t.Errorf("%s: %s", limit, outcome.Stdout)
			}
			p.Set("MAX_EVENTS_PER_SECOND=", "MAX_BYTES_PER_SECOND=").Drain()
		}
		if rows := len(p.Records()); rows != 6000 {
			t.Errorf("%s: %d events for 6000 rows", limit, rows)
		}
	}
}

func TestAHotRowIsNamedByItsHashAndLittleIsSentTwice(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0)")
	p.OnAWS(testbed.AWSOptions{}).Ready()
	db.Exec(t, "DO $$ BEGIN FOR i IN 1..500 LOOP UPDATE t SET n = i WHERE id = 0; INSERT INTO t VALUES (i); END LOOP; END $$")
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Latency: 60 * time.Millisecond})
	outcome := p.Must("poll", "--budget", "4s")
	hash := fmt.Sprintf("%.6x", sha256.Sum256([]byte(`{"id":0}`)))
	if outcome.CaughtUp || !outcome.Warns("one row of "+p.Name+".public.t") || !outcome.Warns(hash) || outcome.Warns(`"id"`) {
		t.Errorf("got %s", outcome.Stdout)
	}
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	p.Drain()
	if sent := len(p.Records()); sent < 1001 || sent > 1050 {
		t.Errorf("%d records were sent for 1,001 events", sent)
	}
}

func TestEachCloudsBinaryLinksItsOwnSDKAlone(t *testing.T) {
	t.Parallel()
	sdks := map[string]string{"aws": "github.com/aws/", "azure": "github.com/Azure/", "gcp": "cloud.google.com/"}
	for cloud := range sdks {
		list := exec.CommandContext(t.Context(), "go", "list", "-deps", "./functions/"+cloud)
		list.Dir = testbed.Root
		packages, err := list.Output()
		testbed.Must(t, err)
		for other, prefix := range sdks {
			if links := strings.Contains("\n"+string(packages), "\n"+prefix); links != (other == cloud) {
				t.Errorf("functions/%s links %s: %t", cloud, prefix, links)
			}
		}
		if !strings.Contains(string(packages), "/infra/stream/kafka\n") {
			t.Errorf("functions/%s has no Kafka", cloud)
		}
	}
}

func TestASnapshotAndABusyLogShareASlowStream(t *testing.T) {
	t.Parallel()
	for _, capture := range []string{"CAPTURE=log", "CAPTURE=triggers"} {
		p, db := harness.OnPostgres(t, oneTable+"; CREATE TABLE old AS SELECT generate_series(1, 5000) AS id; ALTER TABLE old ADD PRIMARY KEY (id)",
			capture, "SNAPSHOT=never", "SNAPSHOT_WINDOW=1s", "BUDGET=10s", "MAX_EVENTS_PER_SECOND=300")
		p.Ready()
		db.Exec(t, "DO $$ BEGIN FOR i IN 1..100 LOOP INSERT INTO t SELECT generate_series(i * 100, i * 100 + 99); COMMIT; END LOOP; END $$")
		p.Must("snapshot", "public.old")
		records := p.Records()
		if live, copied := len(harness.ByArrival(records, "t")), len(harness.ByArrival(records, "old")); min(live, copied) == 0 || min(live, copied) < len(records)/4 {
			t.Errorf("%s: the log got %d events, and the snapshot %d", capture, live, copied)
		}
	}
}

func TestARunSaysHowManyShardsTheSourceNeedsAndTheNextKnowsTheLimit(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable, "BUDGET=16s")
	p.OnAWS(testbed.AWSOptions{}).Ready()
	// That is 1,250 rows a second, or fewer on a busy machine, in events that count one and a half times.
	db.Exec(t, "ALTER TABLE t ADD body text DEFAULT repeat('x', 900)")
	db.Exec(t, "DO $$ BEGIN FOR i IN 1..120 LOOP INSERT INTO t SELECT generate_series(i * 125, i * 125 + 124); COMMIT; PERFORM pg_sleep(0.1); END LOOP; END $$")
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Shards: 1})
	if outcome := p.Must("poll"); outcome.CaughtUp || !outcome.Warns("more than the stream takes") {
		t.Errorf("got %s", outcome.Stdout)
	}
	if status := p.Must("status").Stdout; !strings.Contains(status, "Kinesis shards") {
		t.Errorf("got %s", status)
	}
	p.EditState(func(state map[string]any) {
		if state["activity"].(map[string]any)["allowance"] == nil {
			t.Error("the allowance was not saved")
		}
	})
	p.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	if p.Drain(); len(harness.ByArrival(p.Records(), "t")) != 15000 {
		t.Errorf("%d records arrived for 15,000 rows", len(p.Records()))
	}
}
