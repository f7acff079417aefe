package format

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

var update = flag.Bool("update", false, "rewrite events/samples from the real output")

// volatile replaces what differs between runs, and keeps its form.
var volatile = [][2]string{
	{`ts_ms":\d{13}\b`, `ts_ms":1800000000123`}, {`ts_us":\d{16}\b`, `ts_us":1800000000123456`}, {`ts_ns":\d{19}\b`, `ts_ns":1800000000123456000`},
	{`"txId":\d+`, `"txId":741`}, {`"lsn":\d+`, `"lsn":23803720`}, {`\[\\"\d+\\",\\"\d+\\"\]`, `[\"23803664\",\"23803720\"]`}, {`"id":"\d+:\d+"`, `"id":"741:23803720"`},
	{`"[0-9a-f]{12}-[0-9a-f]{16}-`, `"01a3185c5000-00000000016b3790-`}, {`"floor":"\w+/\w+"`, `"floor":"0/16B3790"`},
	{`"db":"test_\w+"`, `"db":"app"`}, {`"version":"[^"]+"`, `"version":"1.0.0"`},
	{`"\d{4}-\d\d-\d\dT[\d:.]+Z"`, `"2027-01-15T08:00:00.123456Z"`}, {`"duration_ms":\d+`, `"duration_ms":42`}, {`"left":\d+`, `"left":2999000000`},
	{`"(id|request)":"[0-9A-Za-z]{8,}"`, `"$1":"K3TQ7ZP2M5XA"`},
	{`"lag_seconds":[\d.]+`, `"lag_seconds":0.04`}, {`"retained_bytes":\d+`, `"retained_bytes":18432`},
	{`"bytes":\d+`, `"bytes":1200512`}, {`[0-9a-f]{64}`, strings.Repeat("5f0c", 16)},
}

func sample(t *testing.T, name string, text []byte) {
	t.Helper()
	for _, rule := range volatile {
		text = regexp.MustCompile(rule[0]).ReplaceAll(text, []byte(rule[1]))
	}
	var got bytes.Buffer
	testbed.Must(t, json.Indent(&got, bytes.TrimSpace(text), "", "  "))
	got.WriteByte('\n')
	path := filepath.Join(testbed.Root, "events", "samples", name+".json")
	if *update {
		testbed.Must(t, os.WriteFile(path, got.Bytes(), 0o644))
	}
	if kept, err := os.ReadFile(path); err != nil || !bytes.Equal(kept, got.Bytes()) {
		t.Errorf("%s.json is not the real output. If the change is meant, run `go test ./tests/format -run Samples -update`:\n%s", name, &got)
	}
}

// sampleRecords takes a name for each record, and an empty one to pass over it.
func sampleRecords(t *testing.T, records []harness.Record, names ...string) {
	t.Helper()
	if len(records) != len(names) {
		t.Fatalf("got %d records for %q", len(records), names)
	}
	for i, name := range names {
		if name != "" {
			text, err := json.Marshal(records[i].Record)
			testbed.Must(t, err)
			sample(t, name, text)
		}
	}
}

const boats = `CREATE TABLE boats (id int PRIMARY KEY, name text NOT NULL, fare numeric(6,2));`

func TestEventSamplesAreTrue(t *testing.T) {
	t.Parallel()
	r := start(t, boats+outbox, "OUTBOX_TABLES=public.outbox", "OUTBOX_TABLE_EXPAND_JSON_PAYLOAD=true", "TOMBSTONES_ON_DELETE=true")
	const insert = `INSERT INTO boats VALUES (7, 'Skye', 12.5)`
	records := r.after(insert, `UPDATE boats SET fare = 14`, `UPDATE boats SET id = 8`, `DELETE FROM boats`, `TRUNCATE boats`,
		`INSERT INTO outbox VALUES (1, 'boat', '7', 'launched', '{"name": "Skye"}')`)
	sampleRecords(t, records, "create", "update", "key-change-delete", "", "key-change-create", "delete", "tombstone", "truncate", "outbox")
	sample(t, "shape", r.stored(events.ShapeKey(r.Name, records[0].Event.Source.SchemaVersion)))

	r.Change("SCHEMAS_ENABLE=true")
	sampleRecords(t, r.after(insert), "with-schema")
	r.Change("SCHEMAS_ENABLE=")
	sampleRecords(t, r.snapshot("public.boats"), "snapshot-read")
	sample(t, "finished-snapshots", r.stored(events.SnapshotsKey(r.Name, "public", "boats")))
	r.Change("UNWRAP_TABLES=public.boats", "UNWRAP_ADD_FIELDS=op,position")
	sampleRecords(t, r.after(`UPDATE boats SET fare = 14`), "flattened")
	r.Change("UNWRAP_TABLES=", "PROVIDE_TRANSACTION_METADATA=true")
	sampleRecords(t, r.after(`UPDATE boats SET fare = 15`), "transaction-begin", "transaction-event", "transaction-end")
	r.Change("HEARTBEAT_INTERVAL_MS=3600000")
	sampleRecords(t, r.after(), "heartbeat")
}

func TestFunctionSamplesAreTrue(t *testing.T) {
	t.Parallel()
	// On a server of its own, no other test's transaction delays the snapshot.
	r := prepareOn(t, testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t), boats, "OVERFLOW=s3://large", "WORKERS=1", "SNAPSHOT_WINDOW=30s")
	r.OnAWS(testbed.AWSOptions{}).AWS.S3.CreateBucket("large")
	deploy := func(handler string, variables ...string) *testbed.Lambda {
		return testbed.NewLambda(t, testbed.LambdaOptions{Bootstrap: testbed.Binary(t, "./functions/aws"), Handler: handler, Variables: append(r.Variables(), variables...)})
	}
	call := func(handler, request string, variables ...string) {
		answer, err := deploy(handler, variables...).Invoke(t.Context(), request)
		testbed.Must(t, err)
		sample(t, handler+"-request", []byte(request))
		sample(t, handler+"-answer", answer)
	}
	call("admin", `{"command": "setup", "args": []}`)
	r.exec(`INSERT INTO boats VALUES (7, repeat('x', 1200000))`, `UPDATE boats SET name = 'Skye'`)
	call("poll", `{}`)
	sample(t, "overflow-pointer", r.Records()[0].Value)

	chunk, first := deploy("chunk"), sync.Once{}
	relay := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		task, _ := io.ReadAll(request.Body)
		answer, err := chunk.Invoke(request.Context(), string(task))
		if err != nil {
			t.Error(err)
			return
		}
		first.Do(func() {
			sample(t, "chunk-request", task)
			sample(t, "chunk-answer", answer)
		})
		_, _ = w.Write(answer)
	}))
	defer relay.Close()
	call("snapshot", `{"table": "public.boats"}`, "ROWFERRY_CHUNK_FUNCTION=chunk", "AWS_ENDPOINT_URL_LAMBDA="+relay.URL)
	first.Do(func() { t.Error("no worker was called") })
}
