package sqlserver

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/position"
)

// lsn is a place in the log. The server gives zero for one that it does not know or will not tell.
type lsn [10]byte

func (l lsn) known() bool { return l != lsn{} }

func (l lsn) compare(other lsn) int { return bytes.Compare(l[:], other[:]) }

func (l lsn) below(other lsn) bool { return l.compare(other) < 0 }

func later(a, b lsn) lsn {
	if a.below(b) {
		return b
	}
	return a
}

// next and previous need not be real commits.
func (l lsn) next() lsn {
	for i := len(l) - 1; i >= 0; i-- {
		if l[i]++; l[i] != 0 {
			break
		}
	}
	return l
}

func (l lsn) previous() lsn {
	for i := len(l) - 1; i >= 0; i-- {
		if l[i]--; l[i] != 0xff {
			break
		}
	}
	return l
}

// append writes it as Debezium does.
func (l lsn) append(dst []byte) []byte {
	dst = append(hex.AppendEncode(dst, l[:4]), ':')
	return hex.AppendEncode(append(hex.AppendEncode(dst, l[4:8]), ':'), l[8:])
}

func (l lsn) appendJSON(dst []byte) []byte { return append(l.append(append(dst, '"')), '"') }

func (l lsn) String() string { return string(l.append(nil)) }

func (l lsn) MarshalText() ([]byte, error) { return l.append(nil), nil }

// UnmarshalText also takes the server's own form, 0x and twenty digits.
func (l *lsn) UnmarshalText(text []byte) error {
	raw, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(string(text)), "0x"), ":", ""))
	if err != nil || len(raw) != len(l) {
		return fmt.Errorf("%q is no LSN: write it as 00000027:00000758:0005 or 0x00000027000007580005", text)
	}
	*l = lsn(raw)
	return nil
}

// The operations of change rows.
const (
	opDelete = 1 + iota
	opInsert
	opBefore
	opAfter
)

// place is where a change row sorts, in exactly the columns of the query's ORDER BY.
type place struct {
	commit lsn
	// command is one more than __$command_id for a row from a change table, and 0 for one from the function.
	command   uint32
	seqval    lsn
	operation byte
}

func (p *place) compare(other *place) int {
	if order := p.commit.compare(other.commit); order != 0 {
		return order
	}
	return cmp.Or(cmp.Compare(p.command, other.command), p.seqval.compare(other.seqval), cmp.Compare(p.operation, other.operation))
}

// endCommand is that of a transaction's END marker.
const endCommand = math.MaxUint32

// logPosition is a place among the pipeline's changes, in hexadecimal digits of fixed width:
//
//	EPOCH-LSN-0NNNNNNNNNNNN   between transactions: every commit below LSN is behind. N is 0,
//	                          or the number of the snapshot window that was opened there.
//	EPOCH-LSN-1COMMANDSEQVALOH  a change of the transaction that commits at LSN, with operation O.
//	                          H is 1 for the create that a key change becomes.
//
// It is made of the row's own columns, so a run resumes inside a transaction without
// counting its rows again, and whichever other tables are captured.
type logPosition struct {
	epoch string
	place
	inside bool
	window uint64
}

func (p logPosition) String() string { return string(p.append(nil)) }

func (p logPosition) append(dst []byte) []byte {
	dst = append(hex.AppendEncode(append(append(dst, p.epoch...), '-'), p.commit[:]), '-')
	if !p.inside {
		return position.AppendHex(append(dst, '0'), p.window, 12)
	}
	return append(hex.AppendEncode(position.AppendHex(append(dst, '1'), uint64(p.command), 8), p.seqval[:]), '0'+p.operation, '0')
}

// parse drops H, so that both halves of a key change are read again.
func (p *logPosition) parse(text string) error {
	epoch, commit, step := position.Split(text)
	if *p = (logPosition{epoch: epoch}); step != "" && p.commit.UnmarshalText([]byte(commit)) == nil {
		if raw, _ := hex.DecodeString(step[1:]); len(raw) == 15 {
			p.inside, p.command, p.seqval, p.operation = true, binary.BigEndian.Uint32(raw), lsn(raw[4:]), raw[14]>>4
		}
		if position.SameChange(p.String(), text) {
			return nil
		}
	}
	return position.Foreign(text, "SQL Server's change data capture")
}

// before is the position that precedes a commit's changes.
func (p logPosition) before(commit lsn) logPosition {
	return logPosition{epoch: p.epoch, place: place{commit: commit}}
}
