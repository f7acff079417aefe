package filestore

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/infra/internal/disk"
	"github.com/rowferry/rowferry/poller"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyAWriteMakesTheFolderAndItsFileIsReadable(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	store := New(dir)
	_, _ = store.Get(t.Context(), "rowferry")
	_ = store.Delete(t.Context(), "rowferry", "v")
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the folder exists before a write (%v)", err)
	}
	for key, name := range map[string]string{"rowferry": "rowferry.json", "../Shop": "%2E.%2F%53hop.json"} {
		version, err := store.Put(t.Context(), key, []byte(`{"n":1}`), "")
		must(t, err)
		want := `{"key":"` + key + `","version":"` + version + `","value":{"n":1}}` + "\n"
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
			t.Errorf("%s holds %s (%v), want %s", name, got, err, want)
		}
	}
}

func TestACorruptFileIsNeitherAbsentNorOverwritten(t *testing.T) {
	for _, content := range []string{"", "{}", "null", `{"version":"v"}`, `{"key":"k","version":"v","val`} {
		store := New(t.TempDir())
		must(t, os.WriteFile(store.path("k"), []byte(content), 0o600))
		_, getErr := store.Get(t.Context(), "k")
		_, putErr := store.Put(t.Context(), "k", []byte("1"), "")
		for _, err := range []error{getErr, putErr} {
			if err == nil || !strings.Contains(err.Error(), store.path("k")+" is empty or corrupt") {
				t.Errorf("%q gives %v", content, err)
			}
		}
	}
}

func TestASuspendedWriterDelaysWritesOnlyUntilTheContextEnds(t *testing.T) {
	store := New(t.TempDir())
	version, err := store.Put(t.Context(), "k", []byte("1"), "")
	must(t, err)
	lock, err := os.Open(filepath.Join(store.dir, lockName))
	must(t, err)
	defer lock.Close()
	must(t, disk.Lock(t.Context(), lock, disk.Exclusive, time.Minute))

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := store.Put(ctx, "k", []byte("2"), version); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v, want the context's error", err)
	}
	if item, err := store.Get(t.Context(), "k"); err != nil || item.Version != version {
		t.Errorf("the item is %s (%v)", item.Value, err)
	}
}

func TestOnlyOldDraftsAreSweptAway(t *testing.T) {
	dir := t.TempDir()
	old, oldErr := disk.Draft(dir, nil)
	fresh, freshErr := disk.Draft(dir, nil)
	must(t, errors.Join(oldErr, freshErr, os.Chtimes(old, time.Time{}, time.Now().Add(-2*time.Hour))))
	_, err := New(dir).Put(t.Context(), "k", []byte("1"), "")
	must(t, err)
	if left, _ := filepath.Glob(filepath.Join(dir, ".draft-*")); len(left) != 1 || left[0] != fresh {
		t.Errorf("the drafts %v are left, want %s", left, fresh)
	}
}

// TestMain is also the process that raises a counter, and prints each value that it wrote.
func TestMain(m *testing.M) {
	dir := os.Getenv("COUNTER_DIR")
	if dir == "" {
		m.Run()
		return
	}
	for store, ctx := New(dir), context.Background(); ; {
		item, err := store.Get(ctx, "counter")
		if err != nil && !errors.Is(err, poller.ErrNotFound) {
			panic(err)
		}
		n, _ := strconv.Atoi(string(item.Value))
		if _, err := store.Put(ctx, "counter", []byte(strconv.Itoa(n+1)), item.Version); err == nil {
			fmt.Println(n + 1)
		} else if !errors.Is(err, poller.ErrConflict) {
			panic(err)
		}
	}
}

func TestRacingProcessesThatAreKilledNeverWinTwice(t *testing.T) {
	dir := t.TempDir()
	won, highest := map[int]bool{}, 0
	for range 5 {
		var counters [3]*exec.Cmd
		var outputs [3]*bufio.Scanner
		for i := range counters {
			counters[i] = exec.CommandContext(t.Context(), os.Args[0])
			counters[i].Env, counters[i].Stderr = append(os.Environ(), "COUNTER_DIR="+dir), os.Stderr
			output, err := counters[i].StdoutPipe()
			must(t, errors.Join(err, counters[i].Start()))
			outputs[i] = bufio.NewScanner(output)
		}
		for i, output := range outputs {
			wins := 0
			for output.Scan() {
				n, _ := strconv.Atoi(output.Text())
				if won[n] {
					t.Fatalf("two processes wrote %d", n)
				}
				won[n], highest = true, max(highest, n)
				if wins++; wins == 10 {
					must(t, counters[i].Process.Kill())
				}
			}
			if err := counters[i].Wait(); wins < 10 {
				t.Fatalf("a process ended by itself: %v", err)
			}
		}
	}
	item, err := New(dir).Get(t.Context(), "counter")
	if n, _ := strconv.Atoi(string(item.Value)); err != nil || n < highest {
		t.Errorf("the counter is %s (%v), though %d was acknowledged", item.Value, err, highest)
	}
}
