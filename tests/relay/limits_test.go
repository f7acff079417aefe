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
