package merge

import (
	"unsafe"

	"github.com/rowferry/rowferry/poller/warehouse"
)

const (
	blockBytes = 256 << 10
	// SliceBytes is what a value costs besides its text.
	SliceBytes = 24
)

// BatchBytes bounds a batch. Two are in memory at a time.
const BatchBytes = 16 << 20

// ChangeBytes is what a change costs besides its values, with its position and its place.
const ChangeBytes = int(unsafe.Sizeof(Change{})) + 96

// Arena keeps a batch's values in a few allocations, and counts their size.
type Arena struct {
	text, scratch []byte
	rows          [][]byte
	// used counts those of rows that are given out.
	used int
	Size int
	// InPlace lets a large text overwrite its message, and so last only as long as that.
	InPlace bool
}

// Keep never returns nil, which would be NULL.
func (a *Arena) Keep(text []byte) []byte {
	if a.text == nil || len(text) > cap(a.text)-len(a.text) {
		a.text = make([]byte, 0, max(len(text), blockBytes))
		a.Size += cap(a.text)
	}
	start := len(a.text)
	a.text = append(a.text, text...)
	return a.text[start:len(a.text):len(a.text)]
}

// Reuse ends the life of every value and row.
func (a *Arena) Reuse() {
	clear(a.rows[:a.used])
	a.text, a.used, a.Size = a.text[:0], 0, 0
}

// convert keeps a field's value. A large one is written just once, into memory of its own.
func (a *Arena) convert(f *field, value []byte) (text []byte, ok bool) {
	switch kind := f.logical.Kind; {
	case len(value) <= blockBytes:
		a.scratch, ok = f.convert(a.scratch[:0], value)
		return a.Keep(a.scratch), ok
	case a.InPlace && !f.logical.Array && (kind == warehouse.Text || kind == warehouse.JSON || kind == warehouse.JSONB):
		return f.convert(value[:0], value)
	case kind == warehouse.Bytes && f.Encoding != "hex":
		text = make([]byte, 0, len(value)/2*3+2)
	default:
		text = make([]byte, 0, len(value))
	}
	text, ok = f.convert(text, value)
	a.Size += cap(text)
	return text, ok
}

func (a *Arena) row(width int) [][]byte {
	if len(a.rows)-a.used < width {
		a.rows, a.used = make([][]byte, max(width, blockBytes/SliceBytes)), 0
		a.Size += SliceBytes * len(a.rows)
	}
	a.used += width
	return a.rows[a.used-width : a.used : a.used]
}
