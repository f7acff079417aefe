package kafka

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/rowferry/rowferry/poller/feed"
)

var errLost = errors.New("the feed lost its place")

// compacted is a topic of one partition.
type compacted struct {
	*testing.T
	*kfake.Cluster
	stream *Stream
}

func newCompacted(t *testing.T) compacted {
	t.Parallel()
	c := compacted{T: t}
	var err error
	c.Cluster, err = kfake.NewCluster(kfake.NumBrokers(1))
	c.must(err)
	t.Cleanup(c.Close)
	c.must(c.CreateTopic("rows", 1, map[string]string{"cleanup.policy": "compact", "retention.ms": "-1"}))
	address, err := ParseAddress(c.ListenAddrs()[0] + "/rows")
	c.must(err)
	c.stream, err = New(address, nil)
	c.must(err)
	t.Cleanup(c.stream.client.Close)
	return c
}

func (c compacted) must(err error) {
	if c.Helper(); err != nil {
		c.Fatal(err)
	}
}

// write takes key=value, or a bare key for a tombstone. Each is a batch, since compaction spares the last.
func (c compacted) write(age time.Duration, records ...string) {
	for _, text := range records {
		key, _, hasValue := strings.Cut(text, "=")
		record := &kgo.Record{Topic: "rows", Key: []byte(key), Timestamp: time.Now().Add(-age)}
		if hasValue {
			record.Value = []byte(text)
		}
		c.must(c.stream.client.ProduceSync(c.Context(), record).FirstErr())
	}
}

// read returns the values after some cursors, and the next cursors. A loss is answered with onLoss.
func (c compacted) read(cursors map[string]string, onLoss error) (values []string, next map[string]string, err error) {
	f := c.stream.Feed(feed.Options{Cursors: cursors, Lost: func(string) error { return onLoss }, Visit: func(m *feed.Message) error {
		values = append(values, string(m.Value))
		return nil
	}})
	defer f.Close()
	_, err = f.CatchUp(c.Context())
	return values, f.Cursors(), err
}

func TestAFeedTellsWhenCompactionMayHaveHiddenADelete(t *testing.T) {
	const pause = tombstoneLife + time.Hour
	for name, test := range map[string]struct {
		// pause is the age of the last record that was read.
		pause         time.Duration
		written, left []string
		lost          bool
	}{
		"an update is superseded":      {written: []string{"a=2", "a=3", "b=1"}, left: []string{"a=3", "b=1"}},
		"a delete keeps its tombstone": {written: []string{"a=deleted", "a"}, left: []string{"a=deleted", ""}},
		"only the tombstone is left":   {written: []string{"a=deleted", "a", "b=1"}, left: []string{"", "b=1"}, lost: true},
		"a long pause with no hole":    {pause: pause, written: []string{"b=1", "c=1"}, left: []string{"b=1", "c=1"}},
		"the tombstone is gone too":    {pause: pause, written: []string{"a=deleted", "a", "b=1"}, left: []string{"b=1"}, lost: true},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCompacted(t)
			c.write(test.pause, "first=1", "a=1") // The first survives, so that the partition still starts below the cursor.
			_, cursors, err := c.read(nil, errLost)
			c.must(err)
			c.write(test.pause, test.written...)
			c.Compact()

			if values, _, err := c.read(cursors, errLost); errors.Is(err, errLost) != test.lost || test.lost && values != nil {
				t.Errorf("got %q and %v", values, err)
			}
			if values, _, err := c.read(cursors, nil); err != nil || !slices.Equal(values, test.left) {
				t.Errorf("with any loss accepted, got %q and %v, want %q", values, err, test.left)
			}
			// A reader that never had the row misses nothing.
			_, _, err = c.read(nil, errLost)
			c.must(err)
		})
	}
}

func TestAFeedTellsWhenItsOffsetIsGone(t *testing.T) {
	c := newCompacted(t)
	c.write(0, "a=1")
	_, cursors, err := c.read(nil, errLost)
	c.must(err)
	c.write(0, "b=1", "c=1")
	c.must(c.DeleteRecords("rows", 0, 1))
	if values, _, err := c.read(cursors, errLost); err != nil || len(values) != 2 {
		t.Errorf("with only read records gone, got %q and %v", values, err)
	}
	c.must(c.DeleteRecords("rows", 0, 2))
	if _, _, err := c.read(cursors, errLost); !errors.Is(err, errLost) {
		t.Errorf("with an unread record gone, got %v", err)
	}
}
