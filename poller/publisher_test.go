package poller

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

// oneLane records the values that it is sent, one to a batch, and leaves the rest of each Send to answer.
type oneLane struct {
	answer func(Batch) error

	mu   sync.Mutex
	sent []string
}

func (*oneLane) Destination(context.Context, string) (Destination, error) {
	return Destination{Lanes: 1, MaxBatchMessages: 1}, nil
}

func (s *oneLane) Send(_ context.Context, batch Batch) error {
	s.mu.Lock()
	s.sent = append(s.sent, string(batch.Messages[0].Value))
	s.mu.Unlock()
	return s.answer(batch)
}

func (*oneLane) Close() error { return nil }

func (s *oneLane) expect(t *testing.T, want ...string) {
	t.Helper()
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.sent, want) {
		t.Fatalf("the stream was sent %q, want %q", s.sent, want)
	}
}

func publishing(t *testing.T, answer func(Batch) error) (*Publisher, *oneLane) {
	stream := &oneLane{answer: answer}
	p := NewPublisher(stream, func(context.Context) error { return nil })
	t.Cleanup(func() { _ = p.Stop(context.Background()) })
	return p, stream
}

// publish gives each message its value as its position too.
func publish(t *testing.T, p *Publisher, values ...string) {
	t.Helper()
	for _, value := range values {
		if err := p.Publish(t.Context(), &Message{Value: []byte(value), Position: []byte(value)}); err != nil {
			t.Fatal(err)
		}
	}
	p.Submit()
}

func require(t *testing.T, p *Publisher) chan<- error {
	t.Helper()
	outcome := make(chan error)
	err := p.SendAfter(t.Context(), func(ctx context.Context) error {
		select {
		case err := <-outcome:
			return err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return outcome
}

func accept(Batch) error { return nil }

func TestAMessageWaitsForEveryStepBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stream := publishing(t, accept)
		publish(t, p, "1")
		first := require(t, p)
		publish(t, p, "2")
		second := require(t, p)
		publish(t, p, "3")
		third := require(t, p)
		publish(t, p, "4")
		second <- nil
		stream.expect(t, "1")
		first <- nil
		stream.expect(t, "1", "2", "3")

		failure := errors.New("the store is down")
		third <- failure
		stream.expect(t, "1", "2", "3")
		if err := p.Flush(t.Context()); !errors.Is(err, failure) || p.Progress().Position != "4" {
			t.Errorf("got %v at position %s, want the step's error at 4", err, p.Progress().Position)
		}
	})
}

func TestAnAbandonedStepLetsNothingThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, stream := publishing(t, accept)
		require(t, p)
		publish(t, p, "1")
		over, cancel := context.WithCancel(t.Context())
		cancel()
		if err := p.Stop(over); err != nil || p.Progress().Retrying == nil {
			t.Errorf("Stop returned %v and the progress names %v, want no failure and a cause", err, p.Progress().Retrying)
		}
		stream.expect(t)
	})
}

func TestAPlacedBatchFreesItsLaneAndIsNeverSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		place, outcome := make(chan struct{}), make(chan error)
		p, stream := publishing(t, func(batch Batch) error {
			if string(batch.Messages[0].Value) != "1" {
				return nil
			}
			<-place
			batch.Placed()
			return <-outcome
		})
		publish(t, p, "1", "2")
		stream.expect(t, "1")
		close(place)
		stream.expect(t, "1", "2")

		failure := errors.New("the disk is slow")
		outcome <- Temporary(failure)
		close(outcome)
		if err := p.Flush(t.Context()); !errors.Is(err, failure) || p.Progress().Position != "1" {
			t.Errorf("got %v at position %s, want the stream's error at 1", err, p.Progress().Position)
		}
		stream.expect(t, "1", "2")
	})
}
