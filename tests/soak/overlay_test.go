//go:build linux

package soak

import (
	"encoding/json"
	"fmt"
	"os"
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
	dir, replaced := t.TempDir(), map[string]string{}
	for i, p := range append(patches, instruments...) {
		p.path = filepath.Join(testbed.Root, p.path)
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
	testbed.Must(t, testbed.Build(t.Context(), "./functions/rowferry", binary, "-overlay", binary+".json", "-ldflags", "-s -w"))
	return binary
}
