package pipeline

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// pinnedStream fails if a destination's number of lanes is not what it was. Rows would move
// to other lanes, where their changes could be read before older ones.
type pinnedStream struct {
	poller.Stream
	store poller.Store
	key   string

	mu    sync.Mutex
	known map[string]int
}

// PinLanes returns a stream that remembers, in the store, how many lanes each destination has.
func PinLanes(stream poller.Stream, store poller.Store, pipeline string) poller.Stream {
	return &pinnedStream{Stream: stream, store: store, key: state.LanesKey(pipeline)}
}

// UnpinLanes accepts whatever numbers of lanes come next.
func UnpinLanes(ctx context.Context, store poller.Store, pipeline string) error {
	_, err := poller.Remove(ctx, store, state.LanesKey(pipeline))
	return err
}

// probe looks a topic's destination up, and neither pins nor makes it.
func (p *Pipeline) probe(ctx context.Context, topic string) (poller.Destination, error) {
	stream := p.Stream
	if pinned, ok := stream.(*pinnedStream); ok {
		stream = pinned.Stream
	}
	if prober, ok := stream.(poller.Prober); ok {
		return prober.Probe(ctx, topic)
	}
	return poller.LookUp(ctx, stream, topic)
}

func repartitionedError(d poller.Destination, before int) error {
	return fmt.Errorf("%s had %d partitions and now has %d, which moves rows between them. Once its consumers have caught up, run `rowferry recover --repartitioned`", d.Name, before, d.Lanes)
}

func (s *pinnedStream) Destination(ctx context.Context, topic string) (poller.Destination, error) {
	d, err := s.Stream.Destination(ctx, topic)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.known[d.Name] == d.Lanes {
		return d, err
	}
	var pinned map[string]int
	err = poller.Swap(ctx, s.store, s.key, func(stored *map[string]int) error {
		if before, ok := (*stored)[d.Name]; ok && before != d.Lanes {
			return repartitionedError(d, before)
		}
		pinned = map[string]int{d.Name: d.Lanes}
		maps.Copy(pinned, *stored)
		*stored = pinned
		return nil
	})
	if err == nil {
		s.known = pinned
	}
	return d, err
}
