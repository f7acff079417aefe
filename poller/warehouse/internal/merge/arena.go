package merge

import "unsafe"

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
	Size          int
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

func (a *Arena) row(width int) [][]byte {
	if len(a.rows) < width {
		a.rows = make([][]byte, max(width, blockBytes/SliceBytes))
		a.Size += SliceBytes * len(a.rows)
	}
	row := a.rows[:width:width]
	a.rows = a.rows[width:]
	return row
}
