// Package position writes and reads the text of a position: EPOCH-PLACE-STEP, in hexadecimal
// digits of fixed width, so that it sorts bytewise. It is a stored format.
//
// EPOCH rises whenever a source numbers its changes anew. PLACE is one in the source's log. STEP starts
// with 0 between transactions, and with 1 for a change. Each source chooses the widths of the last two.
package position

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// NextEpoch is from the clock, since the last one may have been lost with the state.
func NextEpoch(known uint64) uint64 { return max(uint64(time.Now().UnixMilli()), known+1) }

// FormatEpoch gives an epoch's text.
func FormatEpoch(epoch uint64) string { return fmt.Sprintf("%012x", epoch) }

// AppendPlace adds all that comes before the step, for a place of 64 bits.
func AppendPlace(dst []byte, epoch string, place uint64) []byte {
	return append(AppendHex(append(append(dst, epoch...), '-'), place, 16), '-')
}

// Split returns three empty parts for a text that is no position.
func Split(text string) (epoch, place, step string) {
	if parts := strings.Split(text, "-"); len(parts) == 3 {
		return parts[0], parts[1], parts[2]
	}
	return "", "", ""
}

// ParseHex returns zero for what is no number. So a source checks the position that it has read by writing it again.
func ParseHex(digits string) uint64 {
	n, _ := strconv.ParseUint(digits, 16, 64)
	return n
}

// SameChange reports whether two texts differ at most in their last digit, which tells the halves of a key change apart.
func SameChange(a, b string) bool { return len(a) == len(b) && a != "" && a[:len(a)-1] == b[:len(b)-1] }

// Foreign is the error for the position of another kind of log.
func Foreign(text, log string) error {
	return fmt.Errorf("the checkpoint %q is not one of %s: check ROWFERRY_SOURCE and ROWFERRY_CAPTURE, or give this pipeline a ROWFERRY_NAME of its own", text, log)
}

// AppendHex adds the lowest digits of a number. It runs for every change, and does not allocate.
func AppendHex(dst []byte, n uint64, digits int) []byte {
	n <<= 4 * (16 - digits)
	dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(dst, hexDigits(uint32(n>>32))), hexDigits(uint32(n)))
	return dst[:len(dst)-16+digits]
}

// hexDigits gives each four bits a byte, and turns all eight into their characters at once.
func hexDigits(n uint32) uint64 {
	const ones = 0x0101010101010101
	x := uint64(n)
	x = (x | x<<16) & 0x0000ffff0000ffff
	x = (x | x<<8) & 0x00ff00ff00ff00ff
	x = (x | x<<4) & (ones * 0x0f)
	letters := (x + ones*6) >> 4 & ones
	return x + ones*'0' + letters*('a'-'9'-1)
}
