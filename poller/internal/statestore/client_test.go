package statestore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// memory calls before ahead of every call, and after once a write has taken effect. Their errors are the call's.
type memory struct {
	items         map[string]poller.Item
	writes, bytes int
	before, after func() error
}

func pass() error { return nil }

func newMemory() *memory { return &memory{items: map[string]poller.Item{}, before: pass, after: pass} }

func (m *memory) Get(_ context.Context, key string) (poller.Item, error) {
	if err := m.before(); err != nil {
		return poller.Item{}, err
	}
	if item, found := m.items[key]; found {
		return item, nil
	}
	return poller.Item{}, poller.ErrNotFound
}

func (m *memory) Put(_ context.Context, key string, value []byte, version string) (string, error) {
	switch err := m.before(); {
	case err != nil:
		return "", err
	case len(value) > poller.MaxItemBytes || !json.Valid(value):
		panic("no store takes " + key)
	case m.items[key].Version != version:
		return "", poller.ErrConflict
	}
	m.writes, m.bytes = m.writes+1, m.bytes+len(value)
	m.items[key] = poller.Item{Value: value, Version: fmt.Sprint(m.writes)}
	return m.items[key].Version, m.after()
}

func (m *memory) Delete(_ context.Context, key, version string) error {
	if err := m.before(); err != nil {
		return err
	}
	if m.items[key].Version != version {
		return poller.ErrConflict
	}
	delete(m.items, key)
	return m.after()
}

func (*memory) Close() error { return nil }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func update(t *testing.T, store poller.Store, change func(*state.State)) error {
	c := New(store, "p")
	if _, err := c.Load(t.Context()); err != nil {
		return err
	}
	_, err := c.Update(t.Context(), func(s *state.State) error { change(s); return nil })
	return err
}

func load(t *testing.T, store poller.Store) state.State {
	t.Helper()
	s, err := New(store, "p").Load(t.Context())
	must(t, err)
	return s
}

// grow adds tables whose names do not compress.
func grow(tables int) func(*state.State) {
	return func(s *state.State) {
		all, random := slices.Clone(s.Tables), rand.New(rand.NewPCG(uint64(len(s.Tables)), 0))
		for range tables {
			table := state.Table{ID: fmt.Sprint(len(all))}
			table.Schema, table.Name = "public", fmt.Sprintf("%x%x%x", random.Uint64(), random.Uint64(), random.Uint64())
			all = append(all, table)
		}
		s.Position, s.Format = "1", state.Format
		s.Capture(all, true)
	}
}

// expectNoStrays writes twice, after which the store must hold only what the main item names.
func expectNoStrays(t *testing.T, store *memory) {
	t.Helper()
	must(t, update(t, store, grow(100)))
	must(t, update(t, store, func(*state.State) {}))
	var main struct{ Parts index }
	must(t, json.Unmarshal(store.items["p"].Value, &main))
	if named := len(slices.Concat(slices.Collect(maps.Values(main.Parts.Items))...)); len(store.items) != named+1 || len(main.Parts.Obsolete) > 0 {
		t.Fatalf("the store has %v for %+v", slices.Sorted(maps.Keys(store.items)), main.Parts)
	}
}

func TestASaveWritesOnlyWhatChanged(t *testing.T) {
	store := newMemory()
	details := func(reach int) func(*state.State) {
		return func(s *state.State) {
			s.Source = fmt.Appendf(nil, `{"reach":%d,"partitions":["%s"]}`, reach, strings.Repeat("x", 500_000))
		}
	}
	must(t, update(t, store, grow(12_000)))
	must(t, update(t, store, details(1)))
	writes, bytes := store.writes, store.bytes
	must(t, update(t, store, details(2)))
	if store.writes != writes+1 || store.bytes > bytes+1000 {
		t.Errorf("a save took %d writes and %d bytes", store.writes-writes, store.bytes-bytes)
	}
	if s := load(t, store); len(s.Tables) != 12_000 || len(s.Snapshots) != 12_000 || !strings.HasPrefix(string(s.Source), `{"reach":2,"partitions":["xxx`) {
		t.Errorf("it has %d tables, %d snapshots and %.40s", len(s.Tables), len(s.Snapshots), s.Source)
	}

	c := New(store, "p")
	must(t, update(t, store, func(s *state.State) { *s = state.State{Format: s.Format} }))
	_, err := c.Load(t.Context())
	must(t, err)
	if gone, err := c.Remove(t.Context(), (*state.State).Blank); !gone || err != nil || len(store.items) > 0 {
		t.Errorf("%v remain: %v", slices.Collect(maps.Keys(store.items)), err)
	}
}

func TestAMigrationThatIsKilledAtAnyStepLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for calls, done := 0, false; !done; calls++ {
			store := newMemory()
			must(t, update(t, store, func(s *state.State) { grow(100)(s); s.Format = 1 }))
			if len(store.items) != 1 {
				t.Fatal("a release of format 1 could not read its own state")
			}
			left := calls
			store.before = func() error {
				if left--; left < 0 {
					return errors.New("killed")
				}
				return nil
			}
			_, _ = update(t, store, grow(900)), update(t, store, grow(1))
			done, store.before = left >= 0, pass
			s := load(t, store)
			if n := len(s.Tables); len(s.Snapshots) != n || !slices.Contains([]int{100, 1000, 1001}, n) || (s.Format == 1) != (n == 100) || done && n != 1001 {
				t.Fatalf("after %d calls: format %d, %d tables, %d snapshots", calls, s.Format, n, len(s.Snapshots))
			}
			expectNoStrays(t, store)
		}
	})
}

// Rivals read and write between any two calls, and replies are lost.
func TestRivalsAndLostRepliesApplyEachChangeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for seed := range uint64(30) {
			store, random := newMemory(), rand.New(rand.NewPCG(seed, 0))
			want, rivals := 0, 4
			add := func() {
				must(t, update(t, store, grow(70)))
				want += 70
			}
			store.before = func() error {
				if rivals > 0 && random.IntN(12) == 0 {
					rivals--
					add()
				}
				return nil
			}
			store.after = func() error {
				if random.IntN(12) == 0 {
					return poller.ErrConflict
				}
				return nil
			}
			for range 4 {
				add()
			}
			store.before, store.after = pass, pass
			if s := load(t, store); len(s.Tables) != want || len(s.Snapshots) != want {
				t.Fatalf("seed %d: %d tables and %d snapshots, want %d", seed, len(s.Tables), len(s.Snapshots), want)
			}
			expectNoStrays(t, store)
		}
	})
}

func TestAMissingOrForeignPartIsAnError(t *testing.T) {
	for _, value := range []string{"", `"AAAA"`} {
		store := newMemory()
		must(t, update(t, store, grow(100)))
		if store.items["p/parts/0"] = (poller.Item{Value: []byte(value)}); value == "" {
			delete(store.items, "p/parts/0")
		}
		if _, err := New(store, "p").Load(t.Context()); !errors.Is(err, errMissingPart) {
			t.Error(err)
		}
	}
}

func TestLanesKeepEachDestinationsFirstNumber(t *testing.T) {
	store := newMemory()
	workers := []*Lanes{NewLanes(store, "p"), NewLanes(store, "p")}
	for round := range 2 {
		for n := range 3 * pageDestinations {
			if pinned, err := workers[(n+round)%2].Pin(t.Context(), fmt.Sprint(strings.Repeat("topic", 150), n), n+round); pinned != n || err != nil {
				t.Fatalf("destination %d has %d lanes: %v", n, pinned, err)
			}
		}
	}
	if all, err := LoadLanes(t.Context(), store, "p"); len(all) != 3*pageDestinations || err != nil {
		t.Fatalf("%d destinations: %v", len(all), err)
	}
	if must(t, RemoveLanes(t.Context(), store, "p")); len(store.items) > 0 {
		t.Error("pages remain")
	}
}

// The file is what format 2 stored, and must never change.
func TestStoredPartsOpen(t *testing.T) {
	stored, err := os.ReadFile("testdata/format2.json")
	must(t, err)
	var values map[string]json.RawMessage
	must(t, json.Unmarshal(stored, &values))
	store := newMemory()
	for key, value := range values {
		store.items[key] = poller.Item{Value: value, Version: "stored"}
	}
	if s := load(t, store); len(s.Tables) != 150 || s.Tables[149].String() != "public.t149" || len(s.Snapshots) != 150 || s.Activity.Counts["public.t149"].Creates != 149_000_000 {
		t.Errorf("it has %d tables, %d snapshots and %d counts", len(s.Tables), len(s.Snapshots), len(s.Activity.Counts))
	}
	expectNoStrays(t, store)
}
