// Package attributes is what travels beside a message on streams that have room for it,
// so that consumers can filter without reading the value.
package attributes

import (
	"encoding/json"
	"fmt"
	"iter"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
)

// The names. They have no dot, which subscription filters would need quoted.
const (
	Topic    = "rowferry_topic"
	Key      = "rowferry_key"
	Op       = "rowferry_op"
	Position = "rowferry_position"
)

// Of lists a message's attributes: those above that it has, and then its own headers.
func Of(m *poller.Message) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		more := yield(Topic, m.Topic) && yield(Position, string(m.Position)) &&
			(m.RowKey() == nil || yield(Key, string(m.RowKey()))) && (m.Op == 0 || yield(Op, string(rune(m.Op))))
		for _, header := range m.Headers {
			more = more && yield(header.Name, header.Value)
		}
	}
}

// Size bounds the bytes of a message's attributes, with so many more for each one's framing.
func Size(m *poller.Message, framing int) int {
	size := len(Topic+Position+Key+Op) + len(m.Topic) + len(m.Position) + len(m.RowKey()) + 1 + 4*framing
	for _, header := range m.Headers {
		size += len(header.Name) + len(header.Value) + framing
	}
	return size
}

// Record puts a message together again. It takes over the map.
func Record(value []byte, all map[string]string) events.Record {
	record := events.Record{Topic: all[Topic]}
	if key := []byte(all[Key]); json.Valid(key) {
		record.Key = key
	}
	if len(value) > 0 {
		record.Value = value
	}
	for _, name := range []string{Topic, Key, Op, Position} {
		delete(all, name)
	}
	if len(all) > 0 {
		record.Headers = all
	}
	return record
}

// FromAMQP is Record for properties of any type.
func FromAMQP(value []byte, properties map[string]any) events.Record {
	all := make(map[string]string, len(properties))
	for name, property := range properties {
		all[name] = fmt.Sprint(property)
	}
	return Record(value, all)
}
