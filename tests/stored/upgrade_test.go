package stored

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestAStateATriggerLogAndAWarehouseGoOnWithNoNewSnapshot(t *testing.T) {
	eachFixture(t, "whole", func(t *testing.T, engine string, f fixture) {
		r, w := restore(t, engine, f), postgresWarehouse(t)
		for _, statement := range f.Warehouse {
			w.exec(strings.ReplaceAll(statement, home, r.Dir))
		}
		changes, reads := r.goOn()
		r.expectBacklog(changes)
		reached, err := strconv.Atoi(r.field("snapshots.0.ranges.0.after.0").(string))
		testbed.Must(t, err)
		same(t, fmt.Sprintf(`{"id":%d}`, max(reached+1, 3)), string(reads[0].Key))

		r.Set("WAREHOUSE="+w.url).Must("apply", "--once")
		r.Must("verify", "--wait", "0s")
		same(t, 0, len(r.Must("setup").Changes))
		same(t, int64(0), r.Drain().Events)
		var finished []events.Snapshot
		r.item(events.SnapshotsKey(pipelineName, r.db.schema, "items"), &finished)
		same(t, []any{2, r.field("snapshots.0.request"), 2.0}, []any{len(finished), finished[1].ID, r.State()["format"]})
	})
}

// eachUnrecorded runs a test on the pipelines that have no recorded settings.
func eachUnrecorded(t *testing.T, test func(t *testing.T, r *restored)) {
	eachFixture(t, "killed", func(t *testing.T, engine string, f fixture) {
		if !strings.HasPrefix(f.dir, filepath.Join("testdata", "1")) {
			t.Skip("it has recorded settings")
		}
		test(t, restore(t, engine, f))
	})
}

func TestAFirstRunRecordsOnlySettingsThatAgreeWithFormat1(t *testing.T) {
	eachUnrecorded(t, func(t *testing.T, r *restored) {
		aws := testbed.NewAWS(t, testbed.AWSOptions{})
		testbed.Must(t, aws.Kinesis.CreateStream(t.Context(), testbed.KinesisStream{Name: "other"}))
		r.Export(aws.Variables()...)
		// An earlier trial on this machine has left a default file.
		write(t, filepath.Join(r.Dir, ".rowferry", "events.jsonl"), "{}\n")
		for _, flag := range []string{
			"--column-exclude-list=", "--column-exclude-list=.*secret,.*name", "--stream=", "--stream=kinesis://other", "--stream=file://" + filepath.Join(r.Dir, "other.jsonl"),
		} {
			r.Fails(2, "poll "+flag, "do not agree with its state", "rowferry setup")
		}
		r.Fails(2, "setup --stream=", "ROWFERRY_STREAM is not set")
		r.Fails(2, "setup --column-exclude-list=", "ROWFERRY_COLUMN_REVEAL_LIST")
		same(t, []any{1.0, len(r.old)}, []any{r.State()["format"], len(r.Records())})

		changes, _ := r.goOn()
		r.expectBacklog(changes)
		same(t, any(2.0), r.State()["format"])
		r.Fails(2, "poll --topic-prefix other", "was recorded as 'shop'")
	})
}

func TestSetupTakesTheSnapshotsThatFormat1ShowsToBeNeeded(t *testing.T) {
	eachUnrecorded(t, func(t *testing.T, r *restored) {
		other := filepath.Join(r.Dir, "other.jsonl")
		r.Change("STREAM=file://" + other).Drain()
		text, err := os.ReadFile(other)
		testbed.Must(t, err)
		same(t, len(r.sourceRows()), strings.Count(string(text), `"op":"r"`))
		same(t, len(r.old), len(r.Records()))
	})
}

// Format 1 with Kinesis has no lanes, and so no word of its stream at all.
func TestAPipelineWithoutLanesDoesNotFallBackToTheDefaultFile(t *testing.T) {
	eachUnrecorded(t, func(t *testing.T, r *restored) {
		testbed.Must(t, os.Remove(filepath.Join(r.Dir, "state", "shop%2Flanes.json")))
		r.Fails(2, "poll --stream=", "is ROWFERRY_STREAM set?")

		usual := filepath.Join(r.Dir, ".rowferry", "events.jsonl")
		write(t, usual, read(t, r.StreamFile()))
		harness.Eventually(t, "the pipeline goes on in the file that it has used", func() bool { return r.Must("poll", "--stream=").CaughtUp })
	})
}
