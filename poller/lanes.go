package poller

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// pinnedStream fails if a destination's number of lanes is not what it was. Rows would move
// to other lanes, where their changes could be read before older ones.
type pinnedStream struct {
	Stream
	store Store
	key   string

	mu    sync.Mutex
	known map[string]int
}

// PinLanes returns a stream that remembers, in the store, how many lanes each destination has.
func PinLanes(stream Stream, store Store, pipeline string) Stream {
	return &pinnedStream{Stream: stream, store: store, key: state.LanesKey(pipeline)}
}

// UnpinLanes accepts whatever numbers of lanes come next.
func UnpinLanes(ctx context.Context, store Store, pipeline string) error {
	_, err := Remove(ctx, store, state.LanesKey(pipeline))
	return err
}

// stored is empty if the store does not answer, which is a finding of its own.
func (s *pinnedStream) stored(ctx context.Context) (pinned map[string]int) {
	if item, err := s.store.Get(ctx, s.key); err == nil {
		_ = json.Unmarshal(item.Value, &pinned)
	}
	return pinned
}

func (s *pinnedStream) Destination(ctx context.Context, topic string) (Destination, error) {
	d, err := s.Stream.Destination(ctx, topic)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || s.known[d.Name] == d.Lanes {
		return d, err
	}
	var pinned map[string]int
	err = Swap(ctx, s.store, s.key, func(stored []byte) ([]byte, error) {
		pinned = map[string]int{}
		if stored != nil {
			if err := json.Unmarshal(stored, &pinned); err != nil {
				return nil, fmt.Errorf("reading %s in the state store: %w", s.key, err)
			}
		}
		if before, ok := pinned[d.Name]; ok && before != d.Lanes {
			return nil, fmt.Errorf("%s had %d partitions and now has %d, which moves rows between them. Once its consumers have caught up, run `rowferry recover --repartitioned`", d.Name, before, d.Lanes)
		}
		pinned[d.Name] = d.Lanes
		return json.Marshal(pinned)
	})
	if err == nil {
		s.known = pinned
	}
	return d, err
}
