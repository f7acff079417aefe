package kinesis

import (
	"bytes"
	"crypto/md5"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/rowferry/rowferry/poller"
)

// An aggregate is the Kinesis Producer Library's: a mark, a protobuf message, and that message's MD5.
//
// Those made here hold one row's messages, under the partition key that each would have had alone. So a row
// stays in its shard, and no part can be outside the shard's hash range after a reshard, for which the
// Kinesis Client Library would drop them all.
const (
	aggregateMark = "\xf3\x89\x9a\xc2"
	// aggregateBytes is a quarter of what a shard takes in a second.
	aggregateBytes = 256 << 10
	// partFraming bounds what a message adds to an aggregate besides its value and key, with its share of the mark and the checksum.
	partFraming = 24

	// The fields of an aggregate, and of one of its parts.
	keysField, partsField     protowire.Number = 1, 3
	keyIndexField, valueField protowire.Number = 1, 3
)

// pack returns the data of a record. A single message stays plain, as the library leaves it.
func pack(key string, run []*poller.Message) []byte {
	if len(run) == 1 && run[0].Value == nil {
		return []byte{}
	} else if len(run) == 1 {
		return run[0].Value
	}
	size := len(key)
	for _, m := range run {
		size += len(m.Value) + partFraming
	}
	data := append(make([]byte, 0, size), aggregateMark...)
	data = protowire.AppendString(protowire.AppendTag(data, keysField, protowire.BytesType), key)
	opening := protowire.AppendTag(protowire.AppendVarint(protowire.AppendTag(nil, keyIndexField, protowire.VarintType), 0), valueField, protowire.BytesType)
	for _, m := range run {
		data = protowire.AppendVarint(protowire.AppendTag(data, partsField, protowire.BytesType), uint64(len(opening)+protowire.SizeBytes(len(m.Value))))
		data = protowire.AppendBytes(append(data, opening...), m.Value)
	}
	sum := md5.Sum(data[len(aggregateMark):])
	return append(data, sum[:]...)
}

// part is one message of a record.
type part struct {
	key  string
	data []byte
}

// unpack returns at least one part. A damaged aggregate is one as it is, which the reader then refuses as no event.
func unpack(key string, data []byte) []part {
	whole := []part{{key, data}}
	body, marked := bytes.CutPrefix(data, []byte(aggregateMark))
	if !marked || len(body) < md5.Size {
		return whole
	}
	body, sum := body[:len(body)-md5.Size], body[len(body)-md5.Size:]
	var keys []string
	var encoded [][]byte
	sound := md5.Sum(body) == [md5.Size]byte(sum) && eachField(body, func(field protowire.Number, _ uint64, text []byte) {
		switch field {
		case keysField:
			keys = append(keys, string(text))
		case partsField:
			encoded = append(encoded, text)
		}
	})
	if !sound || len(encoded) == 0 {
		return whole
	}
	parts := make([]part, len(encoded))
	for i := range parts {
		var index uint64
		if !eachField(encoded[i], func(field protowire.Number, number uint64, text []byte) {
			switch field {
			case keyIndexField:
				index = number
			case valueField:
				parts[i].data = text
			}
		}) || index >= uint64(len(keys)) {
			return whole
		}
		parts[i].key = keys[index]
	}
	return parts
}

// eachField reports whether a protobuf message is well formed.
func eachField(message []byte, visit func(field protowire.Number, number uint64, text []byte)) bool {
	for len(message) > 0 {
		field, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return false
		}
		_, _, tag := protowire.ConsumeTag(message)
		if number, _ := protowire.ConsumeVarint(message[tag:]); kind == protowire.VarintType {
			visit(field, number, nil)
		} else if text, _ := protowire.ConsumeBytes(message[tag:]); kind == protowire.BytesType {
			visit(field, 0, text)
		}
		message = message[size:]
	}
	return true
}
