package postgres

import (
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/position"
)

// logPosition is a place among the pipeline's changes. Its text is EPOCH-LSN-STEP, and STEP is one of:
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

func (p *logPosition) parse(text string) error {
	epoch, lsn, step := position.Split(text)
	if *p = (logPosition{epoch, pg.LSN(position.ParseHex(lsn)), position.ParseHex(step)}); p.String() != text {
		return position.Foreign(text, "a Postgres log")
	}
	return nil
}

func (p logPosition) String() string { return string(p.append(nil)) }

func (p logPosition) append(dst []byte) []byte {
	return position.AppendHex(position.AppendPlace(dst, p.epoch, uint64(p.lsn)), p.step, stepDigits)
}

func (p logPosition) before(other logPosition) bool {
	return p.lsn < other.lsn || p.lsn == other.lsn && p.step < other.step
}

// xidAtMost compares transaction ids on their circle, as the server does.
func xidAtMost(a, b uint32) bool { return int32(a-b) <= 0 }
