package jsonscan

import (
	"bytes"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

var unescapes = [256]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

// AppendString adds a string's text, without the copies that encoding/json makes. dst may be value[:0].
func AppendString(dst, value []byte) ([]byte, bool) {
	if len(value) < 2 || value[0] != '"' {
		return dst, false
	}
	for rest := value[1 : len(value)-1]; ; {
		at := bytes.IndexByte(rest, '\\')
		if at < 0 {
			return append(dst, rest...), true
		}
		if dst, rest = append(dst, rest[:at]...), rest[at:]; len(rest) > 1 && unescapes[rest[1]] != 0 {
			dst, rest = append(dst, unescapes[rest[1]]), rest[2:]
			continue
		}
		r, ok := codeUnit(rest)
		if !ok {
			return dst, false
		}
		if rest = rest[unitBytes:]; utf16.IsSurrogate(r) {
			low, _ := codeUnit(rest)
			if r = utf16.DecodeRune(r, low); r != utf8.RuneError {
				rest = rest[unitBytes:]
			}
		}
		dst = utf8.AppendRune(dst, r)
	}
}

const unitBytes = len(`\u0000`)

func codeUnit(text []byte) (rune, bool) {
	if len(text) < unitBytes || text[0] != '\\' || text[1] != 'u' {
		return 0, false
	}
	unit, err := strconv.ParseUint(string(text[2:unitBytes]), 16, 16)
	return rune(unit), err == nil
}
