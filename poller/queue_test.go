package poller

import "testing"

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
