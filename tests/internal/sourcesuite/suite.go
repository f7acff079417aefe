package sourcesuite

import (
	"encoding/json"
	"math/rand/v2"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// fewestSteps guards against a tripwire that sees nothing.
const fewestSteps = 15

// Run tests a source. Each test opens a database of its own.
func Run(t *testing.T, open func(*testing.T) Database) {
	for name, test := range map[string]func(*testing.T, Database){
		"a kill at every step of a poll":              killAtEveryStep,
		"a kill at every step of setup":               killSetupAtEveryStep,
		"a hundred random kills":                      randomKills,
		"overlapping runs and faulty services":        overlappingRuns,
		"a snapshot under writes and kills":           snapshotUnderKills,
		"a snapshot on a faulty stream":               snapshotOnFaultyStream,
		"many small tables share their workers":       manyTables,
		"a stream or store that is down, and back":    outages,
		"a large transaction crosses in several runs": largeTransaction,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func killAtEveryStep(t *testing.T, db Database) {
	w := NewWorkload(t, db, 20)
	w.OnAWS(testbed.AWSOptions{Seed: 1}).Ready()
	wire := newTripwire(w, nil)
	step := 1
	for ; ; step++ {
		w.Write(3)
		if !wire.killAt(step, "poll") {
			break
		}
		w.Drain()
	}
	if step < fewestSteps {
		t.Fatalf("a poll had only %d steps", step)
	}
	w.Check()
}

func killSetupAtEveryStep(t *testing.T, db Database) {
	w := NewWorkload(t, db, 3)
	w.OnAWS(testbed.AWSOptions{})
	wire := newTripwire(w, db.Changes)
	step := 1
	for ; wire.killAt(step, "setup"); step++ {
		w.Must("setup")
		if rows := len(w.Next()); rows != 3 {
			t.Fatalf("after a kill at step %d of setup, the first snapshot had %d of 3 rows", step, rows)
		}
		w.Must("teardown")
	}
	if step < fewestSteps {
		t.Fatalf("setup had only %d steps", step)
	}
}

// killRepeatedly kills a run at a random moment, up to some time after it has taken the lease.
func killRepeatedly(w *Workload, kills int, longest time.Duration, args ...string) {
	random := rand.New(rand.NewPCG(3, 4))
	for range kills {
		before := w.State()["writes"]
		run := w.Start(args...)
		harness.Eventually(w.T, "the run takes the lease", func() bool { return !reflect.DeepEqual(before, w.State()["writes"]) })
		time.Sleep(time.Duration(random.Int64N(int64(longest))))
		_ = run.Process.Kill()
		if outcome := run.Finish(); outcome.Code > 0 {
			w.T.Fatalf("the run failed before it was killed:\n%s", outcome.Stderr)
		}
		w.ExpireLease()
	}
}

func randomKills(t *testing.T, db Database) {
	w := NewWorkload(t, db, 100)
	w.Ready()
	stop := w.StartWriters()
	// A short lease brings frequent checkpoints.
	killRepeatedly(w, 100, 400*time.Millisecond, "poll", "--linger", "--lease", "1s")
	stop()
	w.Check()
}

func overlappingRuns(t *testing.T, db Database) {
	w := NewWorkload(t, db, 100)
	w.OnAWS(testbed.AWSOptions{Seed: 2}).Ready()
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true, FailShare: 0.1, ThrottleShare: 0.05, LoseShare: 0.03, Latency: 2 * time.Millisecond})
	w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{LoseShare: 0.2})
	stop := w.StartWriters()
	var mu sync.Mutex
	var worked, skipped int
	harness.Eventually(t, "runs have overlapped", func() bool {
		var runs sync.WaitGroup
		for range 3 {
			run := w.Start("poll")
			runs.Go(func() {
				outcome := run.Finish()
				mu.Lock()
				defer mu.Unlock()
				switch {
				case outcome.Code != 0:
					t.Errorf("a run failed:\n%s", outcome.Stderr)
				case outcome.Skipped:
					skipped++
				default:
					worked++
				}
			})
		}
		runs.Wait()
		return worked >= 8 && skipped >= 8
	})
	stop()
	w.Check()
}

func snapshotUnderKills(t *testing.T, db Database) {
	w := NewWorkload(t, db, 20_000, "CHUNK_ROWS=200", "SNAPSHOT_WINDOW=1s", "SNAPSHOT_ROWS_PER_SECOND=6000")
	w.Must("setup")
	stop := w.StartWriters()
	killRepeatedly(w, 5, 3*time.Second, "poll")
	w.Set("SNAPSHOT_ROWS_PER_SECOND=").Drain()
	// Four workers, without a limit, read the table again while it changes.
	w.Must("snapshot", db.Schema+".accounts", "--wait")
	stop()
	w.Check()
}

func snapshotOnFaultyStream(t *testing.T, db Database) {
	// On a busy machine, the retries outlast a shorter window, and the snapshot is rightly marked failed.
	w := NewWorkload(t, db, 8_000, "CHUNK_ROWS=200", "SNAPSHOT_WINDOW=5s")
	w.OnAWS(testbed.AWSOptions{Seed: 3}).Must("setup")
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true, FailShare: 0.3, Latency: 20 * time.Millisecond})
	w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{LoseShare: 0.1})
	stop := w.StartWriters()
	harness.Eventually(t, "the snapshot is done", func() bool { return w.Must("poll").Snapshots == nil })
	stop()
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true})
	w.Check()
}

func outages(t *testing.T, db Database) {
	w := NewWorkload(t, db, 10)
	w.OnAWS(testbed.AWSOptions{}).Ready()
	w.Write(5)
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Down: true})
	w.Fails(1, "poll", "Kinesis stream")
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{ThrottleShare: 1})
	w.Fails(1, "poll --budget 3s", "no progress")
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{Down: true})
	w.Fails(1, "poll", "DynamoDB table")

	// The store fails between the publishing and the checkpoint.
	w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{})
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{LoseReply: func() bool {
		w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{Down: true})
		return false
	}})
	w.Fails(1, "poll", "DynamoDB table")
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	w.AWS.DynamoDB.SetFaults(testbed.DynamoDBFaults{})
	w.ExpireLease()
	w.Check()
}

func largeTransaction(t *testing.T, db Database) {
	w := NewWorkload(t, db, 12_000)
	w.OnAWS(testbed.AWSOptions{}).Ready()
	testbed.Must(t, db.Transact(t.Context(), "UPDATE accounts SET version = version + 1"))
	w.settle()
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{Refuse: func(r testbed.KinesisRecord) bool {
		var key struct{ ID int }
		return json.Unmarshal([]byte(r.PartitionKey), &key) != nil || key.ID > 5000
	}})
	before := w.State()["position"]
	if first := w.Run("poll", "--budget", "5s"); first.CaughtUp || first.Events != 5000 {
		t.Fatalf("the first run should have ended after 5000 events: %s%s", first.Stdout, first.Stderr)
	}
	if w.State()["position"] == before {
		t.Fatal("no checkpoint was saved inside the transaction")
	}
	w.AWS.Kinesis.SetFaults(testbed.KinesisFaults{})
	if rest := w.Drain().Events; rest != 7000 {
		t.Errorf("the next run published %d events, and 7000 were left", rest)
	}
	w.Check()
}
