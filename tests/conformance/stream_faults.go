package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/rowferry/rowferry/poller"
)

var errInjected = poller.Temporary(errors.New("a fault injected by the test"))

// faultyStream injects faults in front of a stream whose service cannot be made to fail.
type faultyStream struct {
	poller.Stream
	mu     sync.Mutex
	faults StreamFaults
}

func (s *faultyStream) inject(faults StreamFaults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = faults
}

func (s *faultyStream) Send(ctx context.Context, batch poller.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults.Down || s.faults.Throttle != nil && s.faults.Throttle() {
		return errInjected
	}
	var failed []int
	if s.faults.Refuse != nil {
		if first := slices.IndexFunc(batch.Messages, func(m *poller.Message) bool { return s.faults.Refuse(m.Value) }); first >= 0 {
			for i := first; i < len(batch.Messages); i++ {
				failed = append(failed, i)
			}
			batch.Messages = batch.Messages[:first]
		}
	}
	batch.Placed = nil // The faults below come after it, and would be final.
	if len(batch.Messages) > 0 {
		if err := s.Stream.Send(ctx, batch); err != nil {
			return err
		}
	}
	switch {
	case s.faults.LoseReply != nil && s.faults.LoseReply():
		return errInjected
	case failed != nil:
		return &poller.PartialError{Failed: failed, Err: errInjected}
	}
	return nil
}
