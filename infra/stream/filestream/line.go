package filestream

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller"
)

const (
	lineStart = `{"topic":`
	// framingBytes is what a line holds besides its topic, key and value.
	framingBytes = len(lineStart + `"","key":null,"value":null}` + "\n")
)

// appendLines returns the pieces of a write. That is out with the lines, unless a large value comes alone: it is not copied.
func appendLines(out []byte, messages []*poller.Message) (pieces [][]byte) {
	size, apart := 0, len(messages) == 1 && len(messages[0].Value) > batchBytes
	for _, m := range messages {
		size += framingBytes + len(m.Topic) + len(m.Key) + len(m.Value)
	}
	if apart {
		size -= len(messages[0].Value)
	}
	out = slices.Grow(out, size)

	var topic string
	var opening []byte
	for _, m := range messages {
		if opening == nil || m.Topic != topic {
			topic = m.Topic
			opening = append(appendString(append(opening[:0], lineStart...), topic), `,"key":`...)
		}
		out = appendJSON(append(out, opening...), m.Key)
		if out = append(out, `,"value":`...); apart {
			pieces, out = append(pieces, out, m.Value), nil
		} else {
			out = appendJSON(out, m.Value)
		}
		if len(m.Headers) > 0 {
			out = append(out, `,"headers":{`...)
			for _, h := range m.Headers {
				out = append(appendString(out, h.Name), ':')
				out = append(appendString(out, h.Value), ',')
			}
			out[len(out)-1] = '}'
		}
		out = append(out, "}\n"...)
	}
	return append(pieces, out)
}

func appendJSON(out, text []byte) []byte {
	if len(text) == 0 {
		return append(out, "null"...)
	}
	return append(out, text...)
}

func appendString(out []byte, text string) []byte {
	const hex = "0123456789abcdef"
	out = append(out, '"')
	for _, c := range []byte(strings.ToValidUTF8(text, "\uFFFD")) {
		switch {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			out = append(out, '\\', 'u', '0', '0', hex[c>>4], hex[c&15])
		default:
			out = append(out, c)
		}
	}
	return append(out, '"')
}

// wholeLinesEnd returns the offset after the last newline below limit, or zero.
// No writer ever cuts the file below that offset.
func wholeLinesEnd(handle *os.File, limit int64) (int64, error) {
	for step := int64(1); limit > 0; step = 64 << 10 {
		chunk := make([]byte, min(step, limit))
		limit -= int64(len(chunk))
		n, err := handle.ReadAt(chunk, limit)
		if err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
		if i := bytes.LastIndexByte(chunk[:n], '\n'); i >= 0 {
			return limit + int64(i) + 1, nil
		}
	}
	return 0, nil
}

// holdsEvents reports whether a file is empty or begins as a line does.
func holdsEvents(handle *os.File) (bool, error) {
	chunk := make([]byte, 4096)
	for offset := int64(0); ; offset += int64(len(chunk) - len(lineStart)) {
		n, err := handle.ReadAt(chunk, offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		// Spaces are what blankFragment leaves.
		head := bytes.TrimLeft(chunk[:n], " ")
		if len(head) >= len(lineStart) || n < len(chunk) {
			return strings.HasPrefix(lineStart, string(head[:min(len(head), len(lineStart))])), nil
		}
	}
}
