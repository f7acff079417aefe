package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

func pinnedLanes(ctx context.Context, store poller.Store, pipeline string) (pinned map[string]int, _ error) {
	item, err := store.Get(ctx, state.LanesKey(pipeline))
	if err == nil {
		err = json.Unmarshal(item.Value, &pinned)
	}
	if err != nil && !errors.Is(err, poller.ErrNotFound) {
		return nil, fmt.Errorf("reading %s in the state store: %w", state.LanesKey(pipeline), err)
	}
	return pinned, nil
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
	err = poller.Swap(ctx, s.store, s.key, func(stored []byte) ([]byte, error) {
		pinned = map[string]int{}
		if stored != nil {
			if err := json.Unmarshal(stored, &pinned); err != nil {
				return nil, fmt.Errorf("reading %s in the state store: %w", s.key, err)
			}
		}
		if before, ok := pinned[d.Name]; ok && before != d.Lanes {
			return nil, repartitionedError(d, before)
		}
		pinned[d.Name] = d.Lanes
		return json.Marshal(pinned)
	})
	if err == nil {
		s.known = pinned
	}
	return d, err
}
