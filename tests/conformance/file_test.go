package conformance_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/store/filestore"
	"github.com/rowferry/rowferry/infra/stream/filestream"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestFileStream(t *testing.T) {
	t.Parallel()
	conformance.RunStream(t, func(t *testing.T) conformance.StreamHarness {
		stream := filestream.New(filepath.Join(t.TempDir(), "new", "events.jsonl"))
		return conformance.StreamHarness{Stream: stream, Arrived: func() []events.Record { return tail(t, stream) }}
	})
}

func TestFileFeed(t *testing.T) {
	t.Parallel()
	conformance.RunFeed(t, func(t *testing.T) conformance.FeedHarness {
		path := filepath.Join(t.TempDir(), "events.jsonl")
		stream := filestream.New(path)
		return conformance.FeedHarness{Stream: stream, Reader: stream, Lose: func(map[string]string) { testbed.Must(t, os.Truncate(path, 0)) }}
	})
}

func TestFileStore(t *testing.T) {
	t.Parallel()
	conformance.RunStore(t, func(t *testing.T) conformance.StoreHarness {
		dir := filepath.Join(t.TempDir(), "new", "state")
		return conformance.StoreHarness{Open: func() poller.Store { return filestore.New(dir) }}
	})
}

func tail(t *testing.T, stream feed.Reader) (records []events.Record) {
	t.Helper()
	testbed.Must(t, feed.Tail(t.Context(), stream, false, func(record events.Record) error {
		records = append(records, record)
		return nil
	}))
	return records
}

func expectError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Errorf("got the error %v, want one with %q", err, word)
		}
	}
}
