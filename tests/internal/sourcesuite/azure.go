package sourcesuite

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// OnAzure has the function app set a pipeline up, fan a snapshot out and poll, under kills.
func OnAzure(t *testing.T, db Database) {
	const rows = 3000
	w := NewWorkload(t, db, rows, "CHUNK_ROWS=200", "WORKERS=3", "SNAPSHOT_WINDOW=1s", "SNAPSHOT=never")
	app := w.OnAzure()
	app.Expect(http.StatusOK, "command", `{"command": "setup"}`)

	// The fuse burns with each batch and each write that is stored, and the handler dies before it hears of the last.
	var fuse, chunks atomic.Int64
	burn := func() bool {
		if fuse.Add(-1) == 0 {
			app.Kill()
		}
		return false
	}
	batches := 0
	app.EventHubs.SetFaults(testbed.EventHubsFaults{LoseReply: burn, Throttle: func() bool { batches++; return batches%7 == 0 && batches < 70 }})
	app.Storage.LoseReplies(burn)
	app.Observe(func(function string) {
		if function == "chunk" && chunks.Add(1) == 2 {
			fuse.Store(3)
		}
	})
	stop := w.StartWriters()
	if status, answer := app.Post("snapshot", testbed.AzureFunctionKey, `{"table": "`+db.Schema+`.accounts"}`); status == http.StatusOK || answer != "" {
		t.Fatalf("the snapshot was not killed: %d %s", status, answer)
	}
	for step := range int64(8) {
		w.ExpireLease()
		fuse.Store(step + 1)
		harness.Eventually(t, "a poll is killed", func() bool {
			if result, err := app.Poll(); err != nil && fuse.Load() > 0 {
				t.Fatal(err)
			} else if result.Skipped { // A write of the last run landed late.
				w.ExpireLease()
			}
			return fuse.Load() <= 0
		})
	}
	w.ExpireLease()
	harness.Eventually(t, "the snapshot is done", func() bool {
		result, err := app.Poll()
		testbed.Must(t, err)
		return result.Snapshots == nil && !result.Skipped
	})
	stop()
	app.Drain()
	records := w.Records()
	w.CheckRecords(records)

	read := 0
	for _, record := range records {
		if record.Event.Op == events.OpRead {
			read++
		}
	}
	if read < rows/2 || read == len(records) || chunks.Load() < 3 {
		t.Errorf("%d of %d events came from the snapshot, in %d calls of chunk", read, len(records), chunks.Load())
	}
	if strings.Contains(app.Log(), testbed.AzureFunctionKey) {
		t.Error("the log shows the function key")
	}
}
