package operations

import (
	"encoding/json"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestStatusShowsWhereThePipelineStands(t *testing.T) {
	p, db := alone(t, map[string]string{"autovacuum": "off"})
	p.Fails(1, "status", "not set up")
	db.Exec(t, "INSERT INTO t SELECT generate_series(1, 5)")
	p.Must("setup")
	if s := p.Status(); s.State != "starting" || s.LastRun != nil || s.Tables[0].Snapshot.Status != "pending" {
		t.Errorf("%+v", s)
	}
	p.Drain()
	db.Exec(t, "INSERT INTO t VALUES (6); UPDATE t SET v = '' WHERE id < 3; DELETE FROM t WHERE id < 4")
	burn(t, db, 3)
	behind := p.Status()
	if *behind.LagBytes < 3e6 || *behind.RetainedBytes < *behind.LagBytes || behind.LagSeconds <= 0 {
		t.Errorf("%+v", behind)
	}
	p.Must("poll")
	s := p.Status()
	want := pipeline.TableStatus{Table: "public.t", Creates: 1, Updates: 2, Deletes: 3, SnapshotRows: 5}
	if s.State != "ok" || *s.LagBytes > 1e6 || s.LastRun.Events != 6 || s.Lease != nil || s.Tables[0] != want {
		t.Errorf("%+v", s)
	}
	says(t, p.Must("status").Stdout, p.Name+": ok", "6 events", "Lease free", "public.t 1 2 3 0 5")

	db.Server.Crash()
	p.Fails(1, "poll")
	says(t, p.Must("status").Stdout, "failing", "Error measuring the replication slot: cannot connect", "the source cannot be measured")
}

func TestLagIsTheAgeOfTheBacklog(t *testing.T) {
	p, db := ready(t)
	db.Exec(t, "INSERT INTO t SELECT generate_series(1, 100)")
	o := p.Must("poll", "--max-events-per-second=5", "--budget=3s")
	if o.CaughtUp || o.LagSeconds < 2 {
		t.Error(o.Stdout)
	}
	p.Drain()
	if o = p.Must("poll"); o.LagSeconds*1000 > float64(o.DurationMs)+1 {
		t.Error(o.Stdout)
	}
}

func TestStatusCanWatch(t *testing.T) {
	p, _ := ready(t)
	command := p.Command("status", "--watch", "--json")
	output, err := command.StdoutPipe()
	testbed.Must(t, err)
	testbed.Must(t, command.Start())
	p.Must("pause")
	for lines, s := json.NewDecoder(output), (pipeline.Status{}); s.State != "paused"; {
		testbed.Must(t, lines.Decode(&s))
	}
	testbed.Must(t, command.Process.Signal(syscall.SIGINT))
	testbed.Must(t, command.Wait())
}

func TestRunServesHealthAndMetricsAndStopsCleanly(t *testing.T) {
	p, db := alone(t, nil)
	p.Ready()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	address := listener.Addr().String()
	p.Fails(2, "run --listen "+address, "free address")
	testbed.Must(t, listener.Close())
	get := func(path string) (int, string) {
		response, err := http.Get("http://" + address + path)
		if err != nil {
			return 0, ""
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(body)
	}
	await := func(path string, status int, phrase string) {
		t.Helper()
		harness.Eventually(t, path+" says "+phrase, func() bool {
			code, body := get(path)
			return code == status && strings.Contains(body, phrase)
		})
	}
	run := p.Start("run", "--listen", address, "--interval=50ms")
	db.Exec(t, "INSERT INTO t VALUES (1), (2)")
	label := `{pipeline="` + p.Name + `"}`
	await("/metrics", 200, "rowferry_events_total"+label+" 2\n")
	_, metrics := get("/metrics")
	says(t, metrics, "rowferry_errors_total"+label+" 0", "rowferry_lag_seconds"+label, "rowferry_retained_bytes"+label, "# TYPE rowferry_runs_total counter")
	await("/readyz", 200, "ok")

	db.Server.Crash()
	await("/readyz", 503, "failed")
	await("/healthz", 200, "ok")
	testbed.Must(t, db.Server.Restart(t.Context()))
	await("/readyz", 200, "ok")
	testbed.Must(t, run.Process.Signal(syscall.SIGTERM))
	if o := run.Finish(); o.Code != 0 || p.State()["lease"] != nil || p.Status().LastRun.Error != "" {
		t.Error(o.Stderr)
	}
}

func TestTheAdminFunctionAnswersWithFindings(t *testing.T) {
	t.Parallel()
	p, _ := harness.OnPostgres(t, oneTable)
	p.OnAWS(testbed.AWSOptions{})
	admin := testbed.NewLambda(t, testbed.LambdaOptions{Bootstrap: testbed.Binary(t, "./functions/aws"), Handler: "admin", Variables: p.Variables()})
	for _, call := range [][2]string{{"doctor", `"check":"not-set-up"`}, {"setup", `"tables"`}, {"pause", `"paused":true`}, {"status", `"state":"paused"`}} {
		answer, err := admin.Invoke(t.Context(), `{"command": "`+call[0]+`"}`)
		testbed.Must(t, err)
		says(t, string(answer), call[1])
	}
}
