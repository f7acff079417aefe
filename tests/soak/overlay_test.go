//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// patch changes a file for one build: it replaces the first old in it, or adds the file if old is empty.
type patch struct{ path, old, new string }

// instruments make each run's events name it, and give it a clock of its own. Runs see each
// other's clocks only in the state, so every time there is shifted on its way in and out.
var instruments = []patch{
	{"poller/internal/statestore/client.go", "item{store: store,", "item{store: skewedStore{store},"},
	{"poller/internal/statestore/part.go", "inlineBytes = 4 << 10", "inlineBytes = 256"}, // Two tables then need parts, as thousands do.
	{path: "poller/internal/statestore/soak.go", new: `package statestore

import (
	"context"
	"os"
	"regexp"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/telemetry"
)

func init() { telemetry.Version = os.Getenv("SOAK_RUN") }

var (
	skew, _    = time.ParseDuration(os.Getenv("SOAK_SKEW"))
	storedTime = regexp.MustCompile("2[0-9-]{9}T[0-9:.]+Z")
)

func shift(value []byte, by time.Duration) []byte {
	if by == 0 || value == nil {
		return value
	}
	return storedTime.ReplaceAllFunc(value, func(text []byte) []byte {
		at, _ := time.Parse(time.RFC3339Nano, string(text))
		return at.Add(by).AppendFormat(nil, time.RFC3339Nano)
	})
}

type skewedStore struct{ poller.Store }

func (s skewedStore) Get(ctx context.Context, key string) (poller.Item, error) {
	item, err := s.Store.Get(ctx, key)
	item.Value = shift(item.Value, -skew)
	return item, err
}

func (s skewedStore) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	return s.Store.Put(ctx, key, shift(value, skew), version)
}
`},
}

// build compiles the command through an overlay, so that the product needs no hook.
func build(t testing.TB, patches ...patch) (binary string) {
	return buildIn(t, testbed.Root, append(patches, instruments...))
}

// buildReleased compiles the release of format 1, from git's history.
func buildReleased(t testing.TB) (binary string) {
	const release = "011d23d"
	root := t.TempDir()
	unpack := exec.CommandContext(t.Context(), "bash", "-o", "pipefail", "-c", `git -C "$1" archive "$2" | tar -x -C "$3"`, "unpack", testbed.Root, release, root)
	if output, err := unpack.CombinedOutput(); err != nil {
		t.Fatalf("the campaign needs the commit %s, which a shallow clone lacks: %s", release, output)
	}
	moved := strings.NewReplacer("package statestore", "package poller", "\t\"github.com/rowferry/rowferry/poller\"\n", "", "poller.", "")
	return buildIn(t, root, []patch{
		{"poller/ledger.go", "&Ledger{store: store,", "&Ledger{store: skewedStore{store},"},
		{path: "poller/soak.go", new: moved.Replace(instruments[len(instruments)-1].new)},
	})
}

func buildIn(t testing.TB, root string, patches []patch) (binary string) {
	dir, replaced := t.TempDir(), map[string]string{}
	for i, p := range patches {
		p.path = filepath.Join(root, p.path)
		if p.old != "" {
			from := p.path
			if earlier, ok := replaced[p.path]; ok {
				from = earlier
			}
			text, err := os.ReadFile(from)
			if testbed.Must(t, err); !strings.Contains(string(text), p.old) {
				t.Fatalf("%s no longer has %q: bring the patch up to date", p.path, p.old)
			}
			p.new = strings.Replace(string(text), p.old, p.new, 1)
		}
		replaced[p.path] = filepath.Join(dir, fmt.Sprint(i))
		testbed.Must(t, os.WriteFile(replaced[p.path], []byte(p.new), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replaced})
	testbed.Must(t, err)
	binary = filepath.Join(dir, "rowferry")
	testbed.Must(t, os.WriteFile(binary+".json", overlay, 0o600))
	compile := exec.CommandContext(t.Context(), "go", "build", "-C", root, "-o", binary, "-overlay", binary+".json", "-ldflags", "-s -w", "./functions/rowferry")
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	return binary
}
