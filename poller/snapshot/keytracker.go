package snapshot

import (
	"encoding/binary"

	"github.com/rowferry/rowferry/poller"
)

const forgetEvery = 4096

// keyTracker remembers the key of every unacknowledged row, so that the next window starts at
// exactly the first row that did not get through. It allocates nothing for a row.
type keyTracker struct {
	publisher *poller.Publisher
	through   []string
	// marks follow each other: a number of messages, and the key that those cover the range
	// up to, as a count of columns and each one's length and text. No columns is the range's end.
	marks []byte
	added int
}

// mark is one of them, decoded.
type mark struct {
	rows int64
	key  []string
}

func note[Text string | []byte](t *keyTracker, key []Text) {
	t.marks = binary.AppendUvarint(binary.AppendUvarint(t.marks, uint64(t.publisher.Published())), uint64(len(key)))
	for _, column := range key {
		t.marks = append(binary.AppendUvarint(t.marks, uint64(len(column))), column...)
	}
	if t.added++; t.added%forgetEvery == 0 {
		t.settled(t.publisher.Progress().Settled)
	}
}

func (t *keyTracker) row(key [][]byte)   { note(t, key) }
func (t *keyTracker) reach(key []string) { note(t, key) }

// settled returns the furthest mark that so many messages cover, and forgets those before it.
func (t *keyTracker) settled(rows int64) (furthest mark, found bool) {
	var from []byte
	for rest := t.marks; len(rest) > 0; {
		covered, after := readMark(rest, func([]byte) {})
		if covered > rows {
			break
		}
		from, rest = rest, after
	}
	if from == nil {
		return mark{}, false
	}
	furthest.rows, _ = readMark(from, func(column []byte) { furthest.key = append(furthest.key, string(column)) })
	t.marks = t.marks[:copy(t.marks, from)]
	return furthest, true
}

func readMark(marks []byte, column func([]byte)) (rows int64, rest []byte) {
	number := func() uint64 {
		n, size := binary.Uvarint(marks)
		marks = marks[size:]
		return n
	}
	rows = int64(number())
	for range number() {
		length := number()
		column(marks[:length])
		marks = marks[length:]
	}
	return rows, marks
}
