package conformance

import (
	"bytes"
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const (
	ordersTopic = "shop.public.orders"
	// tombstone is the number of a message without a value.
	tombstone = -1
)

// streamTest numbers its messages in commit order, and each value states its number.
type streamTest struct {
	*testing.T
	StreamHarness
	messages []*poller.Message
}

func newStreamTest(t *testing.T, harness StreamHarness) *streamTest {
	if harness.Inject == nil {
		faulty := &faultyStream{Stream: harness.Stream}
		harness.Stream, harness.Inject = faulty, faulty.inject
	}
	t.Cleanup(func() {
		if err := harness.Stream.Close(); err != nil {
			t.Errorf("close the stream: %v", err)
		}
	})
	return &streamTest{T: t, StreamHarness: harness}
}

func newMessage(number int, topic string, key []byte, padding int) *poller.Message {
	value := fmt.Appendf(nil, `{"n":%d,"text":"é\n%s"}`, number, strings.Repeat("x", padding))
	return &poller.Message{Topic: topic, Key: key, Value: value, Op: 'u', Position: position(number)}
}

func numberOf(value []byte) int {
	if len(value) == 0 {
		return tombstone
	}
	digits, _, _ := bytes.Cut(bytes.TrimPrefix(value, []byte(`{"n":`)), []byte(","))
	number, _ := strconv.Atoi(string(digits))
	return number
}

func position(number int) []byte { return fmt.Appendf(nil, "%010d", number) }

func rowKey(id int) []byte { return fmt.Appendf(nil, `{"id":%d}`, id) }

func (t *streamTest) add(topic string, key []byte, padding int) {
	t.messages = append(t.messages, newMessage(len(t.messages), topic, key, padding))
}

func (t *streamTest) addRows(rows, versions int) {
	for i := range rows * versions {
		t.add(ordersTopic, rowKey(i%rows), 0)
	}
}

func (t *streamTest) newPublisher(admit func() error) *poller.Publisher {
	if admit == nil {
		admit = func() error { return nil }
	}
	publisher := poller.NewPublisher(t.Stream, func(context.Context) error { return admit() })
	t.Cleanup(func() { _ = publisher.Stop(t.Context()) })
	return publisher
}

func (t *streamTest) publish(publisher *poller.Publisher, messages []*poller.Message) {
	t.Helper()
	for _, message := range messages {
		testbed.Must(t, publisher.Publish(t.Context(), message))
	}
}

func (t *streamTest) run(messages []*poller.Message) {
	t.Helper()
	t.finish(t.newPublisher(nil), messages)
}

// finish publishes the last messages, and expects progress past all of them.
func (t *streamTest) finish(publisher *poller.Publisher, messages []*poller.Message) {
	t.Helper()
	t.publish(publisher, messages)
	end := position(len(t.messages))
	publisher.Watermark(end)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	testbed.Must(t, publisher.Flush(ctx))
	testbed.Must(t, publisher.Stop(ctx))
	if got := publisher.Progress().Position; got != string(end) {
		t.Errorf("the progress is %q, want %q", got, end)
	}
}

func (t *streamTest) eventually(what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

// checkProgress expects everything below the position to have arrived, and returns the first message that is not below it.
func (t *streamTest) checkProgress(publisher *poller.Publisher) (resume int) {
	t.Helper()
	resume, _ = strconv.Atoi(publisher.Progress().Position)
	arrived := map[int]bool{}
	for _, record := range t.Arrived() {
		arrived[numberOf(record.Value)] = true
	}
	for number := range resume {
		if !arrived[number] {
			t.Fatalf("the progress is %d, but message %d has not arrived", resume, number)
		}
	}
	return resume
}

func (t *streamTest) checkExactlyOnce() {
	t.Helper()
	if arrived := t.checkAtLeastOnce(); arrived != len(t.messages) {
		t.Errorf("%d messages arrived as %d", len(t.messages), arrived)
	}
}

// checkAtLeastOnce expects every message intact, a row's first deliveries in order, and
// each row to end at its newest. It returns the number of deliveries.
func (t *streamTest) checkAtLeastOnce() int {
	t.Helper()
	arrived := t.Arrived()
	seen, newest, last := map[int]bool{}, map[string]int{}, map[string]int{}
	for _, record := range arrived {
		number := numberOf(record.Value)
		if number < 0 || number >= len(t.messages) || !bytes.Equal(record.Value, t.messages[number].Value) {
			t.Fatalf("a value arrived that was never sent: %.80q", record.Value)
		}
		sent := t.messages[number]
		if record.Key != nil && !bytes.Equal(record.Key, sent.Key) || record.Topic != "" && record.Topic != sent.Topic {
			t.Fatalf("message %d arrived with the topic %q and the key %.80q", number, record.Topic, record.Key)
		}
		row := sent.Topic + string(sent.Key)
		if !seen[number] && number < newest[row] {
			t.Fatalf("message %d first arrived after its row's message %d", number, newest[row])
		}
		seen[number], newest[row], last[row] = true, max(newest[row], number), number
	}
	for number, sent := range t.messages {
		if !seen[number] {
			t.Fatalf("message %d never arrived", number)
		}
		if row := sent.Topic + string(sent.Key); last[row] != newest[row] {
			t.Fatalf("a row ends at message %d, and not at %d", last[row], newest[row])
		}
	}
	return len(arrived)
}
