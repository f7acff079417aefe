package triggers

import (
	"fmt"

	"github.com/rowferry/rowferry/poller/internal/position"
)

// logPosition is a place among the pipeline's changes. Its text is EPOCH-BATCH-STEP, and STEP is one of:
//
//	0 0000000000000000 0  before the batch: every earlier one is behind
//	0 NNNNNNNNNNNNNNNN 0  the rows of snapshot window N, opened there
//	1 IIIIIIIIIIIIIIII H  the change with the id I. H is 1 for the create that a key change becomes.
type logPosition struct {
	epoch   string
	batch   uint64
	inBatch bool
	step    uint64
}

const stepDigits = 18

// parse drops H, so that both halves of a key change are read again.
func (p *logPosition) parse(text string) error {
	if epoch, batch, step := position.Split(text); len(step) == stepDigits {
		if *p = (logPosition{epoch, position.ParseHex(batch), step[0] == '1', position.ParseHex(step[1 : stepDigits-1])}); position.SameChange(p.String(), text) {
			return nil
		}
	}
	return fmt.Errorf("%w, or tear the other down with its own ROWFERRY_CAPTURE", position.Foreign(text, "a trigger log"))
}

func (p logPosition) String() string { return string(p.append(nil)) }

func (p logPosition) append(dst []byte) []byte {
	kind := byte('0')
	if p.inBatch {
		kind = '1'
	}
	return append(position.AppendHex(append(position.AppendPlace(dst, p.epoch, p.batch), kind), p.step, 16), '0')
}
