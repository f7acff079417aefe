// Package conformance holds the suites that every poller.Stream, poller.Store, feed.Feed and
// warehouse.Engine passes, and the tests of adapters that need the testbed.
package conformance

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// StreamHarness is a new, empty stream that all topics share.
type StreamHarness struct {
	Stream poller.Stream
	// Arrived returns what the service has accepted, in order of arrival. Only Value must be set.
	Arrived func() []events.Record
	// Inject replaces the service's faults. If it is nil, the suite injects them in front of Stream.
	Inject func(StreamFaults)
}

// StreamFaults are functions that may be nil, and are called one at a time.
type StreamFaults struct {
	// Down makes every request fail with no effect.
	Down bool
	// Throttle refuses a whole request for now.
	Throttle func() bool
	// Refuse refuses the message with this value for now. A service that keeps order refuses the rest of its batch too.
	Refuse func(value []byte) bool
	// LoseReply loses the answer to a request that was applied.
	LoseReply func() bool
}

// RunStream runs the suite, through a poller.Publisher, with a new harness for each test.
func RunStream(t *testing.T, newHarness func(*testing.T) StreamHarness) {
	for name, test := range map[string]func(*streamTest){
		"KeepsTheOrderOfEachRow":                   keepsTheOrderOfEachRow,
		"KeepsTheOrderOfAHotKey":                   keepsTheOrderOfAHotKey,
		"ThrottlingDoesNotReorderARow":             throttlingDoesNotReorderARow,
		"RepeatedPartialFailuresResendWhatFailed":  repeatedPartialFailuresResendWhatFailed,
		"ABurstWaitsInABoundedBufferAndIsNotLost":  aBurstWaitsInABoundedBufferAndIsNotLost,
		"AnOversizeMessageIsRefusedBeforeItIsSent": anOversizeMessageIsRefusedBeforeItIsSent,
		"LargeMessagesAreSplitOverRequests":        largeMessagesAreSplitOverRequests,
		"TakesLongAndMultiByteKeys":                takesLongAndMultiByteKeys,
		"KeepsTheOrderOfATableWithoutAKey":         keepsTheOrderOfATableWithoutAKey,
		"CarriesTombstones":                        carriesTombstones,
		"ALostReplyRepeatsButNeverReorders":        aLostReplyRepeatsButNeverReorders,
		"AWarmRunFollowsAFailedOne":                aWarmRunFollowsAFailedOne,
		"ProgressStaysBehindAnUnacknowledgedOne":   progressStaysBehindAnUnacknowledgedOne,
		"NothingIsSentOnceTheRunMayNot":            nothingIsSentOnceTheRunMayNot,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newStreamTest(t, newHarness(t)))
		})
	}
}

func keepsTheOrderOfEachRow(t *streamTest) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		t.add([]string{ordersTopic, "shop.public.items"}[random.IntN(2)], rowKey(random.IntN(700)), 0)
	}
	t.run(t.messages)
	t.checkExactlyOnce()
}

func keepsTheOrderOfAHotKey(t *streamTest) {
	for i := range 100 {
		t.add(ordersTopic, rowKey(0), 0)
		t.add(ordersTopic, rowKey(i+1), 0)
	}
	t.run(t.messages)
	t.checkExactlyOnce()
}

func throttlingDoesNotReorderARow(t *streamTest) {
	t.addRows(20, 6)
	publisher := t.newPublisher(nil)
	t.publish(publisher, t.messages[:1])
	random, requests, asked := rand.New(rand.NewPCG(2, 2)), 0, map[int]bool{}
	t.Inject(StreamFaults{
		Throttle: func() bool { requests++; return requests%5 == 1 },
		// Refusing a message at most once keeps the pauses between attempts short.
		Refuse: func(value []byte) bool {
			first := !asked[numberOf(value)]
			asked[numberOf(value)] = true
			return first && random.IntN(30) == 0
		},
	})
	t.finish(publisher, t.messages[1:])
	t.checkExactlyOnce()
}

// Positions in a retry's answer belong to the retry, and not to the first request.
func repeatedPartialFailuresResendWhatFailed(t *streamTest) {
	t.addRows(12, 1)
	refusals := map[int]int{2: 1, 5: 2, 7: 1, 9: 3, 11: 2}
	var left atomic.Int64
	left.Store(9)
	t.Inject(StreamFaults{Refuse: func(value []byte) bool {
		if refusals[numberOf(value)]--; refusals[numberOf(value)] < 0 {
			return false
		}
		left.Add(-1)
		return true
	}})
	t.run(t.messages)
	t.checkExactlyOnce()
	if left.Load() != 0 {
		t.Errorf("%d refusals were never met", left.Load())
	}
}

func aBurstWaitsInABoundedBufferAndIsNotLost(t *streamTest) {
	const messageBytes, boundBytes = 32 << 10, 28 << 20
	for row := range boundBytes/messageBytes + 1 {
		t.add(ordersTopic, rowKey(row), messageBytes)
	}
	publisher := t.newPublisher(nil)
	t.publish(publisher, t.messages[:1])
	t.Inject(StreamFaults{Throttle: func() bool { return true }})

	// With a context that has ended, Publish fails only where it would have to wait.
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	buffered := 1
	for buffered < len(t.messages) && publisher.Publish(impatient, t.messages[buffered]) == nil {
		buffered++
	}
	if buffered == len(t.messages) {
		t.Fatalf("the buffer took over %d bytes while the stream took none", boundBytes)
	}
	t.eventually("a refusal", func() bool { return publisher.Progress().Retrying != nil })
	t.checkProgress(publisher)
	t.Inject(StreamFaults{})
	t.finish(publisher, t.messages[buffered:])
	t.checkExactlyOnce()
}

func anOversizeMessageIsRefusedBeforeItIsSent(t *streamTest) {
	destination, err := t.Stream.Destination(t.Context(), ordersTopic)
	testbed.Must(t, err)
	publisher := t.newPublisher(nil)
	if limit := destination.MaxMessageBytes; limit == 0 {
		t.add(ordersTopic, rowKey(1), 20<<20)
	} else {
		small := newMessage(0, ordersTopic, rowKey(1), 0)
		spare := limit - len(small.Key) - len(small.Value)
		if destination.Size != nil {
			spare = limit - destination.Size(small)
		}
		err := publisher.Publish(t.Context(), newMessage(0, ordersTopic, rowKey(1), spare+1))
		if tooLarge, ok := errors.AsType[*poller.TooLargeError](err); !ok || tooLarge.Bytes != limit+1 || tooLarge.Limit != limit {
			t.Fatalf("one byte over %d: got %v, want a TooLargeError with both sizes", limit, err)
		}
		t.add(ordersTopic, rowKey(1), spare)
	}
	t.add(ordersTopic, rowKey(1), 0)
	t.finish(publisher, t.messages)
	t.checkExactlyOnce()
}

func largeMessagesAreSplitOverRequests(t *streamTest) {
	// The small versions hold the large ones back, until all of those are ready at once.
	// Together they exceed most services' requests.
	// A single lane's buffer cannot hold them, so the throttling also ends by itself.
	const rows = 30
	t.addRows(rows, 1)
	for row := range rows {
		t.add(ordersTopic, rowKey(row), 250<<10)
	}
	publisher := t.newPublisher(nil)
	t.publish(publisher, t.messages[:1])
	began := time.Now()
	t.Inject(StreamFaults{Throttle: func() bool { return time.Since(began) < 2*time.Second }})
	t.publish(publisher, t.messages[1:])
	t.Inject(StreamFaults{})
	t.finish(publisher, nil)
	t.checkExactlyOnce()
}

func takesLongAndMultiByteKeys(t *streamTest) {
	for range 3 {
		for _, character := range []string{"a", "é", "語", "😀", `\"`} {
			// With their JSON, these lie on both sides of 128 and 256 characters.
			for _, count := range []int{119, 120, 123, 124, 247, 248, 5000} {
				t.add(ordersTopic, []byte(`{"id":"`+strings.Repeat(character, count)+`"}`), 0)
			}
		}
	}
	t.run(t.messages)
	t.checkExactlyOnce()
}

func keepsTheOrderOfATableWithoutAKey(t *streamTest) {
	for range 20 {
		t.add(ordersTopic, nil, 0)
		t.add("shop.public."+strings.Repeat("long", 100), nil, 0)
	}
	t.run(t.messages)
	t.checkExactlyOnce()
}

func carriesTombstones(t *streamTest) {
	t.addRows(1, 3)
	t.messages[1].Value = nil
	t.run(t.messages)
	var got []int
	for _, record := range t.Arrived() {
		got = append(got, numberOf(record.Value))
	}
	if want := []int{0, tombstone, 2}; fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got the messages %v, want %v", got, want)
	}
}

func aLostReplyRepeatsButNeverReorders(t *streamTest) {
	t.addRows(30, 8)
	requests := 0
	t.Inject(StreamFaults{LoseReply: func() bool { requests++; return requests%3 == 1 }})
	t.run(t.messages)
	if t.checkAtLeastOnce() == len(t.messages) {
		t.Error("nothing was sent again after a lost reply")
	}
}

func aWarmRunFollowsAFailedOne(t *streamTest) {
	t.addRows(50, 4)
	publisher := t.newPublisher(nil)
	t.publish(publisher, t.messages[:75])
	testbed.Must(t, publisher.Flush(t.Context()))

	t.Inject(StreamFaults{Down: true})
	t.publish(publisher, t.messages[75:])
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := publisher.Flush(ctx); err == nil || ctx.Err() != nil {
		t.Fatalf("with the stream down, Flush must fail by itself; got %v", err)
	}
	if publisher.Stop(ctx) == nil {
		t.Error("Stop did not report the failure")
	}
	resume := t.checkProgress(publisher)
	if resume != 75 {
		t.Errorf("the next run starts at message %d, want 75", resume)
	}

	t.Inject(StreamFaults{})
	t.run(t.messages[resume:])
	t.checkExactlyOnce()
}

func progressStaysBehindAnUnacknowledgedOne(t *streamTest) {
	const stuck = 600
	for row := range 1000 {
		t.add(ordersTopic, rowKey(row), 500)
	}
	t.Inject(StreamFaults{Refuse: func(value []byte) bool { return numberOf(value) == stuck }})
	publisher := t.newPublisher(nil)
	t.publish(publisher, t.messages)
	publisher.Watermark(position(len(t.messages)))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	if publisher.Flush(impatient) == nil {
		t.Fatal("Flush succeeded with a message still refused")
	}
	t.eventually("progress up to the refused message", func() bool { return t.checkProgress(publisher) == stuck })
	testbed.Must(t, publisher.Stop(t.Context()))
	if resume := t.checkProgress(publisher); resume != stuck {
		t.Errorf("the next run starts at message %d, want %d", resume, stuck)
	}

	t.Inject(StreamFaults{})
	t.run(t.messages[stuck:])
	t.checkAtLeastOnce()
}

// Neither the Publisher nor an SDK under it may retry for a run that has lost its lease.
func nothingIsSentOnceTheRunMayNot(t *streamTest) {
	t.addRows(1, 1)
	var refused atomic.Bool
	errLost := errors.New("the lease is lost")
	publisher := t.newPublisher(func() error {
		if refused.Load() {
			return errLost
		}
		return nil
	})
	t.publish(publisher, t.messages)
	t.Inject(StreamFaults{Throttle: func() bool { return !refused.Swap(true) }})
	if err := publisher.Flush(t.Context()); !errors.Is(err, errLost) {
		t.Errorf("got %v, want %v", err, errLost)
	}
	if arrived := t.Arrived(); len(arrived) > 0 {
		t.Errorf("%d messages arrived", len(arrived))
	}
}
