package envelope

import (
	"bytes"
	"crypto/hmac"
	_ "crypto/md5"  // for settings.ColumnRule.Algorithm
	_ "crypto/sha1" // likewise
	"crypto/sha256"
	_ "crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// HashName tells a rule's hashes from those of another algorithm or salt. It is no value's hash.
func HashName(rule *settings.ColumnRule) string {
	name := hmac.New(sha256.New, []byte(rule.Salt))
	name.Write(fmt.Appendf(nil, "rowferry hash %s %t", rule.Algorithm, rule.Serialized))
	return hex.EncodeToString(name.Sum(nil)[:8])
}

// hasher's function adds the first hexadecimal digits of a text's hash.
func hasher(rule *settings.ColumnRule, digits int) func(dst, text []byte) []byte {
	digest, salt := rule.Algorithm.New(), []byte(rule.Salt)
	var sum []byte
	return func(dst, text []byte) []byte {
		if rule.Serialized {
			text = javaSerialized(text)
		}
		digest.Reset()
		digest.Write(salt)
		digest.Write(text)
		sum = digest.Sum(sum[:0])
		return hex.AppendEncode(dst, sum)[:len(dst)+digits]
	}
}

// shorten cuts bytes, which come in hexadecimal, or text. It counts as Java does, but never leaves half a character.
func shorten(class values.Class, text []byte, units int) []byte {
	if class == values.Binary {
		return text[:min(len(text), len(`\x`)+2*units)]
	}
	for i := 0; i < len(text); {
		character, size := utf8.DecodeRune(text[i:])
		if units -= utf16.RuneLen(character); units < 0 {
			return text[:i]
		}
		i += size
	}
	return text
}

// javaSerialized is what ObjectOutputStream writes for a String: a header, a length, and
// each UTF-16 unit in Java's modified UTF-8.
func javaSerialized(text []byte) []byte {
	var body []byte
	for _, unit := range utf16.Encode(bytes.Runes(text)) {
		switch {
		case unit != 0 && unit < 0x80:
			body = append(body, byte(unit))
		case unit < 0x800:
			body = append(body, 0xC0|byte(unit>>6), 0x80|byte(unit&0x3F))
		default:
			body = append(body, 0xE0|byte(unit>>12), 0x80|byte(unit>>6&0x3F), 0x80|byte(unit&0x3F))
		}
	}
	if len(body) > math.MaxUint16 {
		return append(binary.BigEndian.AppendUint64([]byte{0xAC, 0xED, 0, 5, 0x7C}, uint64(len(body))), body...)
	}
	return append(binary.BigEndian.AppendUint16([]byte{0xAC, 0xED, 0, 5, 0x74}, uint16(len(body))), body...)
}
