package tabtext

import "io"

// PieceBytes is the size above which a value is better sent by Pieces than copied. It is even, for the sake of hexadecimal digits.
const PieceBytes = 256 << 10

// Pieces reads a large value as a field, and holds little of that at a time. add is Append, or a function that also ends in a tab.
func Pieces(value []byte, add func(dst, piece []byte) []byte) io.Reader {
	return &pieces{rest: value, add: add}
}

type pieces struct {
	rest, buffer, unread []byte
	add                  func(dst, piece []byte) []byte
}

func (r *pieces) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if len(r.rest) == 0 {
			return 0, io.EOF
		}
		size := min(len(r.rest), PieceBytes)
		r.buffer, r.rest = r.add(r.buffer[:0], r.rest[:size]), r.rest[size:]
		if r.unread = r.buffer; len(r.rest) > 0 {
			r.unread = r.unread[:len(r.unread)-1]
		}
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
