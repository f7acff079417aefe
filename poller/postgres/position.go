package postgres

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

// logPosition is a place among the pipeline's changes. Its text is EPOCH-LSN-STEP, in
// hexadecimal digits of fixed width, so that it sorts bytewise. STEP is one of:
//
//	0000000000000  between transactions: every commit that starts below LSN is behind
//	0NNNNNNNNNNNN  the rows of snapshot window N, opened there
//	1IIIIIIIIIIIH  change I of the transaction whose commit record starts at LSN.
//	               H is 1 for the create that a key change becomes, and otherwise 0.
//
// A change's own LSN would not do: it neither rises across transactions, nor differs
// between the rows of one COPY.
type logPosition struct {
	epoch string
	lsn   pg.LSN
	step  uint64
}

const (
	stepDigits    = 13
	inTransaction = 1 << 48
	// Changes count from 1. These two indexes are those of a transaction's markers.
	beginIndex = 0
	endIndex   = 1<<44 - 1
)

func changeStep(index uint64) uint64 { return inTransaction | index<<4 }

func parsePosition(text string) (p logPosition, err error) {
	parts := strings.Split(text, "-")
	if len(parts) == 3 {
		at, lsnErr := strconv.ParseUint(parts[1], 16, 64)
		step, stepErr := strconv.ParseUint(parts[2], 16, 64)
		if p = (logPosition{parts[0], pg.LSN(at), step}); lsnErr == nil && stepErr == nil && p.String() == text {
			return p, nil
		}
	}
	return logPosition{}, fmt.Errorf("the checkpoint %q is not one of a Postgres log: check ROWFERRY_SOURCE and ROWFERRY_CAPTURE, or give this pipeline a ROWFERRY_NAME of its own", text)
}

func (p logPosition) String() string { return string(p.append(nil)) }

func (p logPosition) append(dst []byte) []byte {
	dst = appendHex(append(append(dst, p.epoch...), '-'), uint64(p.lsn), 16)
	return appendHex(append(dst, '-'), p.step, stepDigits)
}

func (p logPosition) before(other logPosition) bool {
	return p.lsn < other.lsn || p.lsn == other.lsn && p.step < other.step
}

func appendHex(dst []byte, n uint64, digits int) []byte {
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

// xidAtMost compares transaction ids on their circle, as the server does.
func xidAtMost(a, b uint32) bool { return int32(a-b) <= 0 }
