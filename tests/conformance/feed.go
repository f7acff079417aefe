package conformance

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// FeedHarness is a new, empty stream that all topics share, and its reading side.
type FeedHarness struct {
	Stream poller.Stream
	Reader feed.Reader
	// Deliver, unless it is nil, brings what Stream has accepted to where Reader finds it.
	Deliver func()
	// Lose makes some of the messages after these cursors unreadable. Where a stand-in forgets nothing, it changes the cursors instead.
	Lose func(cursors map[string]string)
	// ValuesOnly says that the stream carries neither topics nor headers.
	ValuesOnly bool
}

// RunFeed runs the suite, with a new harness for each test.
func RunFeed(t *testing.T, newHarness func(*testing.T) FeedHarness) {
	for name, test := range map[string]func(*feedTest){
		"VisitsEachMessageOnceAndAsItWasSent": visitsEachMessageOnceAndAsItWasSent,
		"ResumesAfterItsCursors":              resumesAfterItsCursors,
		"AFailedVisitIsRepeated":              aFailedVisitIsRepeated,
		"WhatWasNotFlushedIsRepeated":         whatWasNotFlushedIsRepeated,
		"ReportsAGapUntilItIsAccepted":        reportsAGapUntilItIsAccepted,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHarness(t)
			ft := &feedTest{streamTest: newStreamTest(t, StreamHarness{Stream: h.Stream}), FeedHarness: h}
			// A service may keep messages only for a reader that it knows of.
			first := ft.open(feed.Options{})
			if _, err := first.CatchUp(t.Context()); err != nil && !feed.IsEmpty(err) {
				t.Fatal(err)
			}
			ft.save(first)
			test(ft)
		})
	}
}

// feedRows take turns, so a message follows the one whose number is that much lower.
const feedRows = 12

var errStop = errors.New("stop here")

type feedTest struct {
	*streamTest
	FeedHarness
	cursors map[string]string
	// visited holds copies, and published is when the last message was sent.
	visited   []feed.Message
	published time.Time
}

// send publishes so many more versions of every row.
func (t *feedTest) send(versions int) {
	from := len(t.messages)
	t.addRows(feedRows, versions)
	t.deliver(from)
}

func (t *feedTest) deliver(from int) {
	if t.run(t.messages[from:]); t.Deliver != nil {
		t.Deliver()
	}
	t.published = time.Now()
}

// open starts from the saved cursors. A visit counts if options has no Visit, or that returns nil.
func (t *feedTest) open(options feed.Options) feed.Feed {
	admit := options.Visit
	options.Cursors = maps.Clone(t.cursors)
	options.Destinations = func(context.Context) (map[string]int, error) { return nil, nil }
	options.Visit = func(m *feed.Message) error {
		if admit != nil {
			if err := admit(m); err != nil {
				return err
			}
		}
		kept := *m
		kept.Key, kept.Value = bytes.Clone(m.Key), bytes.Clone(m.Value)
		t.visited = append(t.visited, kept)
		return nil
	}
	if options.Flush == nil {
		options.Flush = func() error { return nil }
	}
	if options.Lost == nil {
		options.Lost = func(shard string) error { return errors.New("nothing is lost, but the feed says so of " + shard) }
	}
	return t.Reader.Feed(options)
}

// save closes a feed, and keeps its cursors as a warehouse does.
func (t *feedTest) save(f feed.Feed) {
	if t.cursors == nil {
		t.cursors = map[string]string{}
	}
	maps.Copy(t.cursors, f.Cursors())
	f.Close()
}

// readUntil reads until done holds or the feed fails. The feed must not claim to have reached the last message before that.
func (t *feedTest) readUntil(f feed.Feed, done func() bool) (err error) {
	t.Helper()
	harness.Eventually(t, "the feed has come far enough", func() bool {
		var reach feed.Reach
		if reach, err = f.CatchUp(t.Context()); err != nil || done() {
			return true
		}
		if !reach.More && (!reach.Partial || reach.Until.After(t.published)) {
			t.Fatalf("the feed claims %+v, after the messages %v of %d", reach, t.numbers(), len(t.messages))
		}
		return false
	})
	return err
}

// readAll goes on until every message from this number on has been visited.
func (t *feedTest) readAll(f feed.Feed, from int) {
	t.Helper()
	testbed.Must(t, t.readUntil(f, func() bool {
		numbers := t.numbers()
		return !slices.ContainsFunc(t.messages[from:], func(m *poller.Message) bool { return !slices.Contains(numbers, numberOf(m.Value)) })
	}))
}

func (t *feedTest) expectStop(f feed.Feed) {
	t.Helper()
	if err := t.readUntil(f, func() bool { return false }); !errors.Is(err, errStop) {
		t.Fatalf("got %v, want the error that the feed was given", err)
	}
}

func (t *feedTest) numbers() (numbers []int) {
	for _, m := range t.visited {
		numbers = append(numbers, numberOf(m.Value))
	}
	return numbers
}

// checkOrder fails unless each row's messages first came in order, and returns how many came again.
func (t *feedTest) checkOrder() (repeats int) {
	t.Helper()
	seen := map[int]bool{}
	for _, number := range t.numbers() {
		if seen[number] {
			repeats++
		} else if number >= feedRows && !seen[number-feedRows] {
			t.Fatalf("message %d came before %d, which is of the same row: %v", number, number-feedRows, t.numbers())
		}
		seen[number] = true
	}
	return repeats
}

func visitsEachMessageOnceAndAsItWasSent(t *feedTest) {
	f := t.open(feed.Options{})
	defer f.Close()
	t.send(5)
	t.readAll(f, 0)
	from := len(t.messages)
	t.addRows(feedRows, 1)
	t.messages[from].Value, t.messages[from+1].Headers = nil, []poller.Header{{Name: "__op", Value: "é"}}
	t.deliver(from)
	t.readAll(f, 0)
	if repeats := t.checkOrder(); repeats > 0 {
		t.Errorf("%d messages came twice", repeats)
	}
	places := map[[2]string]bool{}
	for _, got := range t.visited {
		sent := t.messages[from]
		if got.Value != nil {
			sent = t.messages[numberOf(got.Value)]
		}
		if !bytes.Equal(got.Key, sent.Key) || !bytes.Equal(got.Value, sent.Value) ||
			!t.ValuesOnly && (got.Topic != sent.Topic || len(got.Headers) != len(sent.Headers) || sent.Headers != nil && got.Headers["__op"] != "é") {
			t.Errorf("got %s, want %s %s %s %v", got.Record, sent.Topic, sent.Key, sent.Value, sent.Headers)
		}
		if place := [2]string{got.Shard, got.Offset}; places[place] || got.Shard == "" || got.Offset == "" {
			t.Errorf("%q does not tell a message from the others", place)
		} else {
			places[place] = true
		}
	}
}

func resumesAfterItsCursors(t *feedTest) {
	for range 3 {
		t.send(2)
		f := t.open(feed.Options{})
		t.readAll(f, 0)
		t.save(f)
	}
	if repeats := t.checkOrder(); repeats > 0 {
		t.Errorf("%d messages came again", repeats)
	}
}

func aFailedVisitIsRepeated(t *feedTest) {
	t.send(4)
	var f feed.Feed
	var during map[string]string
	f = t.open(feed.Options{Visit: func(*feed.Message) error {
		if during != nil {
			t.Error("the feed went on after a failed visit")
		} else if len(t.visited) == 2*feedRows+1 {
			during = maps.Clone(f.Cursors())
			return errStop
		}
		return nil
	}})
	t.expectStop(f)
	before, start := t.visited, maps.Clone(t.cursors)
	t.save(f)
	f = t.open(feed.Options{})
	t.readAll(f, 0)
	f.Close()
	t.checkOrder()

	// The cursors from within the visit are what apply saves. A service that keeps the place itself has moved on by now.
	if maps.Copy(start, during); !maps.Equal(start, t.cursors) {
		t.visited, t.cursors = slices.Clip(before), start
		f = t.open(feed.Options{})
		defer f.Close()
		t.readAll(f, 0)
	}
}

func whatWasNotFlushedIsRepeated(t *feedTest) {
	t.send(2)
	f := t.open(feed.Options{Flush: func() error {
		if len(t.visited) > 0 {
			return errStop
		}
		return nil
	}})
	if err := t.readUntil(f, func() bool { return len(t.visited) == len(t.messages) }); err != nil && !errors.Is(err, errStop) {
		t.Fatal(err)
	}
	f.Close()
	t.visited, f = nil, t.open(feed.Options{})
	defer f.Close()
	t.readAll(f, 0)
	t.checkOrder()
}

func reportsAGapUntilItIsAccepted(t *feedTest) {
	t.send(2)
	f := t.open(feed.Options{})
	t.readAll(f, 0)
	t.save(f)
	t.send(1)
	t.Lose(t.cursors)
	t.send(1)
	for range 2 {
		f = t.open(feed.Options{Lost: func(string) error { return errStop }})
		t.expectStop(f)
		f.Close()
	}

	accepted := false
	f = t.open(feed.Options{Lost: func(string) error {
		accepted = true
		return nil
	}})
	testbed.Must(t, t.readUntil(f, func() bool { return accepted }))
	t.save(f)
	from := len(t.messages)
	t.send(1)
	f = t.open(feed.Options{})
	defer f.Close()
	t.readAll(f, from)
}
