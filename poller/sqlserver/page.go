package sqlserver

import (
	"errors"
	"fmt"

	"github.com/rowferry/rowferry/poller/internal/envelope"
)

// The places of a change query's columns. The captured ones follow.
const (
	atCommit = iota
	atCommand
	atSeqval
	atOperation
	atMask
	atValues
)

// rowOverhead is what a row costs in memory besides its text and cells.
const rowOverhead = 32

// page holds consecutive change rows of one table, without a pointer in any.
type page struct {
	places []place
	// cells has each row's update mask, and then its values.
	cells []cell
	text  []byte
	// next is the first row that it leaves out. If cut is not set, there is none in what was asked for.
	next place
	cut  bool
}

type cell struct {
	end  uint32
	null bool
}

func (p *page) bytes() int { return len(p.text) + 8*len(p.cells) + rowOverhead*len(p.places) }

// add keeps a row, unless the page is full. An update's two rows are never parted.
func (p *page) add(r row, l *layout, mostRows, mostBytes int) (err error) {
	if p.cut {
		return nil
	}
	// The function answers a caller that it does not admit with one row of NULLs.
	if r[atCommit] == nil {
		return errUnreadable
	}
	if r[atCommand] == nil {
		return errors.New("a change row has no __$command_id, so its order is unknown")
	}
	at := place{r.lsn(atCommit), uint32(r.number(atCommand) + 1), r.lsn(atSeqval), byte(r.number(atOperation))}
	var last place
	if len(p.places) > 0 {
		last = p.places[len(p.places)-1]
	}
	if at.operation < opDelete || at.operation > opAfter || at.compare(&last) <= 0 ||
		(at.operation == opAfter) != (last.operation == opBefore) || at.operation == opAfter && (at.seqval != last.seqval || at.commit != last.commit) {
		return fmt.Errorf("the change rows of the transaction at %s do not pair up: try ROWFERRY_DATA_QUERY_MODE=direct", at.commit)
	}
	if at.operation != opAfter && len(p.places) > 0 && (len(p.places) >= mostRows || p.bytes() >= mostBytes) {
		p.next, p.cut = at, true
		return nil
	}
	if at.operation == opAfter {
		p.text = append(p.text, valueAt[[]byte](r, atMask)...)
	}
	p.places, p.cells = append(p.places, at), append(p.cells, cell{end: uint32(len(p.text))})
	for i, write := range l.writers {
		value := r[atValues+i]
		if value != nil {
			p.text = write(p.text, value)
		}
		p.cells = append(p.cells, cell{uint32(len(p.text)), value == nil})
	}
	return nil
}

// row fills values with a row's, and returns its mask.
func (p *page) row(index int, values []envelope.Value) (mask []byte) {
	first, start := index*(len(values)+1), uint32(0)
	if first > 0 {
		start = p.cells[first-1].end
	}
	mask, start = p.text[start:p.cells[first].end], p.cells[first].end
	for i, c := range p.cells[first+1:][:len(values)] {
		if values[i] = (envelope.Value{Kind: envelope.Present, Text: p.text[start:c.end]}); c.null {
			values[i].Kind = envelope.Null
		}
		start = c.end
	}
	return mask
}

// unchanged reads an update mask, whose first column is the lowest bit of its last byte.
func unchanged(mask []byte, ordinal int) bool {
	at := len(mask) - 1 - (ordinal-1)/8
	return at >= 0 && mask[at]>>((ordinal-1)%8)&1 == 0
}

// take moves the cursor's next change into change.
func (cur *changeCursor) take(change *envelope.Change) {
	operation := cur.head().operation
	cur.page.row(cur.taken, cur.first)
	cur.taken++
	var mask []byte
	switch operation {
	case opInsert:
		change.Op, change.Before, change.After = envelope.Create, nil, cur.first
		return
	case opDelete:
		change.Op, change.Before, change.After = envelope.Delete, cur.first, nil
	default:
		change.Op, change.Before, change.After = envelope.Update, cur.first, cur.second
		mask = cur.page.row(cur.taken, cur.second)
		cur.taken++
	}
	// An old row lacks the large values that stayed the same, and never has a text, ntext or image.
	for i := range cur.first {
		switch col := &cur.columns[i]; {
		case cur.first[i].Kind != envelope.Null:
		case unchanged(mask, col.ordinal):
			cur.first[i] = cur.second[i]
		case col.Legacy():
			cur.first[i].Kind = envelope.Unavailable
		}
	}
}
