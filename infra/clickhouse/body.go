package clickhouse

import (
	"bytes"
	"encoding/hex"
	"io"

	"github.com/rowferry/rowferry/infra/internal/tabtext"
)

// insertBody is an insert whose large values are escaped as they are sent.
type insertBody struct {
	io.Reader
	parts []io.Reader
	size  int64
}

// add takes text, and the large value that follows it.
func (b *insertBody) add(text, value []byte, isBytes bool) {
	escape := tabtext.Append[[]byte]
	if isBytes {
		var raw []byte
		value, escape = bytes.TrimPrefix(value, []byte(`\x`)), func(dst, digits []byte) []byte {
			raw, _ = hex.AppendDecode(raw[:0], digits) // They were written by hex.AppendEncode.
			return appendBytes(dst, raw)
		}
	}
	size, _ := io.Copy(io.Discard, tabtext.Pieces(value, escape))
	b.parts, b.size = append(b.parts, bytes.NewReader(text), tabtext.Pieces(value, escape)), b.size+int64(len(text))+size
}

// finish takes the text after the last large value.
func (b *insertBody) finish(text []byte) io.Reader {
	if b.parts == nil {
		return bytes.NewReader(text)
	}
	b.Reader, b.size = io.MultiReader(append(b.parts, bytes.NewReader(text))...), b.size+int64(len(text))
	return b
}
