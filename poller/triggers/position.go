package triggers

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
)

// logPosition is a place among the pipeline's changes. Its text is EPOCH-BATCH-STEP, in
// hexadecimal digits of fixed width, so that it sorts bytewise. STEP is one of:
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

// parsePosition drops H, so that both halves of a key change are read again.
func parsePosition(text string) (logPosition, error) {
	if parts := strings.Split(text, "-"); len(parts) == 3 && len(parts[2]) == stepDigits {
		batch, batchErr := strconv.ParseUint(parts[1], 16, 64)
		step, stepErr := strconv.ParseUint(parts[2][1:stepDigits-1], 16, 64)
		if batchErr == nil && stepErr == nil {
			return logPosition{parts[0], batch, parts[2][0] == '1', step}, nil
		}
	}
	return logPosition{}, fmt.Errorf("the checkpoint %q is not one of a trigger log: check ROWFERRY_SOURCE and ROWFERRY_CAPTURE, or give this pipeline a ROWFERRY_NAME of its own, or tear the other down with its own ROWFERRY_CAPTURE", text)
}

func (p logPosition) String() string { return string(p.append(nil)) }

func (p logPosition) append(dst []byte) []byte {
	dst = append(appendHex(append(append(dst, p.epoch...), '-'), p.batch), '-', '0')
	if p.inBatch {
		dst[len(dst)-1] = '1'
	}
	return append(appendHex(dst, p.step), '0')
}

func appendHex(dst []byte, n uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], n)
	return hex.AppendEncode(dst, raw[:])
}
