package warehouse

const (
	blockBytes  = 256 << 10
	headerBytes = 24
)

// arena keeps a batch's values in a few allocations, and counts their size.
type arena struct {
	text, scratch []byte
	rows          [][]byte
	size          int
}

// keep never returns nil, which would be NULL.
func (a *arena) keep(text []byte) []byte {
	if a.text == nil || len(text) > cap(a.text)-len(a.text) {
		a.text = make([]byte, 0, max(len(text), blockBytes))
		a.size += cap(a.text)
	}
	start := len(a.text)
	a.text = append(a.text, text...)
	return a.text[start:len(a.text):len(a.text)]
}

func (a *arena) row(width int) [][]byte {
	if len(a.rows) < width {
		a.rows = make([][]byte, max(width, blockBytes/headerBytes))
		a.size += headerBytes * len(a.rows)
	}
	row := a.rows[:width:width]
	a.rows = a.rows[width:]
	return row
}
