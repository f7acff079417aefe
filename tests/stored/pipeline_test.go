package stored

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// restored is a fixture's pipeline. old are the events that it had published.
type restored struct {
	*harness.Pipeline
	db     *database
	stored map[string]any
	old    []harness.Record
}

// restore also checks that the state comes through a reading and a writing with nothing lost.
func restore(t *testing.T, engine string, f fixture) *restored {
	db := engines[engine](t)
	db.exec(f.Restore...)
	p := harness.New(t, pipelineName, db.url)
	f.unpack(p, db.currentFacts())
	db.exec(f.Backlog...)
	r := &restored{Pipeline: p, db: db, stored: p.State(), old: p.Records()}
	p.Must("pause")
	p.Must("resume")
	rewritten := p.State()
	for name, value := range r.stored {
		if name != "writes" && name != "format" {
			expectKept(t, name, value, rewritten[name])
		}
	}
	return r
}

// expectKept allows new fields beside the stored ones.
func expectKept(t *testing.T, path string, stored, now any) {
	t.Helper()
	fields, isObject := stored.(map[string]any)
	items, isArray := stored.([]any)
	nowFields, _ := now.(map[string]any)
	nowItems, _ := now.([]any)
	switch {
	case isObject:
		for name, value := range fields {
			expectKept(t, path+"."+name, value, nowFields[name])
		}
	case isArray && len(items) == len(nowItems):
		for i, item := range items {
			expectKept(t, fmt.Sprint(path, ".", i), item, nowItems[i])
		}
	case !cmp.Equal(stored, now):
		t.Errorf("the state's %s was %v, and is now %v", path, stored, now)
	}
}

// field follows a path, such as "snapshots.0.request", into the stored state. It must lead to something.
func (r *restored) field(path string) any {
	r.T.Helper()
	var value any = r.stored
	for name := range strings.SplitSeq(path, ".") {
		if index, err := strconv.Atoi(name); err == nil {
			value = value.([]any)[index]
		} else if value = value.(map[string]any)[name]; value == nil {
			r.T.Fatalf("the fixture has no %s", path)
		}
	}
	return value
}

// goOn drains the pipeline, and returns the new changes and the new snapshot rows.
func (r *restored) goOn() (changes, reads []harness.Record) {
	r.T.Helper()
	if outcome := r.Drain(); slices.ContainsFunc(outcome.Warnings, func(w string) bool { return !strings.Contains(w, "is left out") && !strings.Contains(w, "waits for") }) {
		r.T.Errorf("warnings: %q", outcome.Warnings)
	}
	for _, record := range r.Records()[len(r.old):] {
		if record.Event.Op == events.OpRead {
			reads = append(reads, record)
		} else {
			changes = append(changes, record)
		}
	}
	return changes, reads
}

func (r *restored) expectBacklog(changes []harness.Record) {
	r.T.Helper()
	same(r.T, fmt.Sprintf("c items {\"id\":%d}\nd items {\"id\":2}", unreadID), harness.Summary(changes))
	checkpoint := events.Position(r.field("position").(string))
	if at := changes[0].Event.Source.Position; at.Epoch() != checkpoint.Epoch() || at < checkpoint {
		r.T.Errorf("the backlog begins at %s, and the checkpoint was %s", at, checkpoint)
	}
}

func (r *restored) sourceRows() map[string]string {
	rows := map[string]string{}
	for _, row := range r.db.rows("SELECT id, name FROM items") {
		rows[`{"id":`+row[0].String+`}`] = fmt.Sprintf(`{"id":%s,"name":%q}`, row[0].String, row[1].String)
	}
	return rows
}

func same[T any](t testing.TB, want, got T) {
	t.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		t.Fatalf("-want +got:\n%s", difference)
	}
}

func (r *restored) item(key string, value any) {
	r.T.Helper()
	item, err := r.Store.Get(r.T.Context(), key)
	testbed.Must(r.T, err)
	testbed.Must(r.T, json.Unmarshal(item.Value, value))
}

func TestAPipelineThatWasKilledInASnapshotGoesOn(t *testing.T) {
	eachFixture(t, "killed", func(t *testing.T, engine string, f fixture) {
		r := restore(t, engine, f)
		r.field("lease.holder")
		same(t, r.field("skips.0.position"), any(r.Status().Skips[0].Position))
		var before, after []events.Snapshot
		var shape events.Shape
		finishedKey := events.SnapshotsKey(pipelineName, r.db.schema, "items")
		r.item(finishedKey, &before)
		r.item(events.ShapeKey(pipelineName, r.old[0].Event.Source.SchemaVersion), &shape)
		same(t, 2, len(shape.Columns))

		changes, reads := r.goOn()
		r.expectBacklog(changes)
		same(t, r.sourceRows(), harness.ByPosition(r.Records(), "items"))
		same(t, r.sourceRows(), harness.ByArrival(r.Records(), "items"))
		same(t, len(r.Records()), strings.Count(r.Must("tail").Stdout, "\n"))
		if engine == "mariadb-triggers" && string(shape.Columns[1].Unavailable) == `""` {
			// Format 1 named the empty string as a placeholder, which MySQL's events never have.
			shape.Columns[1].Unavailable = nil
			same(t, shape.Fingerprint(), reads[0].Event.Source.SchemaVersion)
		} else {
			same(t, r.old[0].Event.Source.SchemaVersion, reads[0].Event.Source.SchemaVersion)
		}

		reached, err := strconv.Atoi(r.field("snapshots.0.ranges.0.after.0").(string))
		testbed.Must(t, err)
		same(t, fmt.Sprintf(`{"id":%d}`, max(reached+1, 3)), string(reads[0].Key))
		if window := r.field("window.position").(string); string(reads[0].Event.Source.Position) <= window {
			t.Errorf("the snapshot went on at %s, and the open window was at %s", reads[0].Event.Source.Position, window)
		}
		r.item(finishedKey, &after)
		same(t, before, after[:1])
		same(t, []any{r.field("snapshots.0.request"), r.field("snapshots.0.first_position")}, []any{after[1].ID, string(after[1].FirstPosition)})
	})
}

// Going on as usual would not show that these two are read, so each is made to forbid it.
func TestStoredLanesAndClaimsStillCount(t *testing.T) {
	eachFixture(t, "killed", func(t *testing.T, engine string, f fixture) {
		if engine != "postgres-triggers" {
			t.Skip("they are the same on every source")
		}
		r := restore(t, engine, f)
		if r.stored["settings"] == nil { // Since they are recorded, a pipeline on a file has no lanes.
			r.Fails(1, "poll --stream "+toEventHubs(r.Pipeline, 2), "had 4 partitions")
		}
		claim := filepath.Join(r.Dir, "state", "shop%2Fclaims%2F0.json")
		write(t, claim, strings.Replace(read(t, claim), `"window":"0`, `"window":"f`, 1))
		harness.Eventually(t, "a worker heeds the claim", func() bool {
			outcome := r.Must("poll", "--workers", "1", "--snapshot-window", "500ms", "--budget", "5s")
			if outcome.CaughtUp {
				t.Fatal("the snapshot passed a later claim")
			}
			return outcome.Warns("started twice")
		})
	})
}

func TestAStoredSkipLeavesItsEventOut(t *testing.T) {
	eachFixture(t, "skip", func(t *testing.T, engine string, f fixture) {
		r := restore(t, engine, f)
		changes, _ := r.goOn()
		r.expectBacklog(changes)
	})
}

// The restored log is whole, so only the state knows of the gap.
func TestAStoredGapStopsThePipelineUntilItIsRecovered(t *testing.T) {
	eachFixture(t, "gap", func(t *testing.T, engine string, f fixture) {
		r := restore(t, engine, f)
		r.Fails(1, "poll", "changes may be missing", r.field("gap.reason").(string))
		r.Must("recover")
		_, reads := r.goOn()
		same(t, r.sourceRows(), harness.ByPosition(reads, "items"))
		if at, checkpoint := string(reads[0].Event.Source.Position), r.field("position").(string); at <= checkpoint {
			t.Errorf("the new snapshot is at %s, and the checkpoint was %s", at, checkpoint)
		}
	})
}
