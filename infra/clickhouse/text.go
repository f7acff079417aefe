package clickhouse

import (
	"bytes"
	"fmt"

	"github.com/rowferry/rowferry/infra/internal/tabtext"
	"github.com/rowferry/rowferry/shared/settings"
)

var unescapes = [256]byte{'t': '\t', 'n': '\n', 'r': '\r', 'b': '\b', 'f': '\f', '\\': '\\', '\'': '\''}

// unescape works in place.
func unescape(value []byte) []byte {
	if string(value) == tabtext.Null {
		return nil
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	text := value[:0]
	for i := 0; i < len(value); i++ {
		c := value[i]
		if c == '\\' && i+1 < len(value) {
			i++
			c = unescapes[value[i]]
		}
		text = append(text, c)
	}
	return text
}

func quote(text string, mark byte) string {
	quoted := []byte{mark}
	for _, c := range []byte(text) {
		if c == mark || c == '\\' || c < ' ' || c > '~' {
			quoted = fmt.Appendf(quoted, `\x%02x`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(append(quoted, mark))
}

func literal(text string) string { return quote(text, '\'') }

func identifier(name string) string { return quote(name, '`') }

func qualified(name settings.TableName) string {
	return identifier(name.Schema) + "." + identifier(name.Name)
}

// appendBytes adds a field that need not be UTF-8.
func appendBytes(dst, raw []byte) []byte {
	const digits = "0123456789abcdef"
	for _, c := range raw {
		if c < ' ' || c > '~' || c == '\\' {
			dst = append(dst, '\\', 'x', digits[c>>4], digits[c&15])
		} else {
			dst = append(dst, c)
		}
	}
	return append(dst, '\t')
}
