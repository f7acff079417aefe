package poller

import (
	"context"
	"errors"
	"fmt"
	"testing"
)

// A row that changed its lane between releases could overtake its own earlier changes.
func TestARowsLaneNeverChanges(t *testing.T) {
	for key, want := range map[string]int{
		`{"id":1}`:           691,
		`{"id":2}`:           598,
		`{"a":"é","b":null}`: 261,
		`"order-7"`:          153,
		`{"schema":{"type":"struct"},"payload":{"id":1}}`: 202,
		"": 351,
	} {
		e := entry{Message: Message{Topic: "shop.public.orders"}}
		if key != "" {
			e.Key = []byte(key)
		}
		if (&Destination{Lanes: 1000}).place(&e); e.lane != want {
			t.Errorf("the key %s has the lane %d, want %d", key, e.lane, want)
		}
	}
}

type laneRecorder struct{ oneLane }

func (*laneRecorder) Destination(context.Context, string) (Destination, error) {
	return Destination{Lanes: 1000, MaxBatchMessages: 1}, nil
}

func TestAKeyInAnotherFormatKeepsTheLaneOfItsJSON(t *testing.T) {
	var got string
	p := NewPublisher(&laneRecorder{oneLane{answer: func(batch Batch) error {
		got = fmt.Sprintf("%d %s %s", batch.Lane, batch.Messages[0].Key, batch.Messages[0].RowKey())
		return nil
	}}}, func(context.Context) error { return nil })
	m := &Message{Key: []byte("binary"), JSONKey: []byte(`{"id":1}`)}
	err := p.Publish(t.Context(), m)
	clear(m.JSONKey)
	if err := errors.Join(err, p.Flush(t.Context()), p.Stop(t.Context())); err != nil || got != `691 binary {"id":1}` {
		t.Errorf("got %q and %v", got, err)
	}
}
