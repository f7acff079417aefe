package triggers

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/poller/internal/capture"
)

// A batch is small enough to be deleted in a moment.
const (
	batchRows  = 20_000
	batchBytes = 32 << 20
	batchSpans = 500
	// mostBatches may wait for a checkpoint before a read asks for one.
	mostBatches = 64
)

// queue is the log's three tables, as the poller's own rights reach them. The table of changes
// also holds one row with the id -1, which has the mark, and whose absence shows that someone has emptied it.
type queue interface {
	state(ctx context.Context) (*logState, error)
	// scan shows the id and the size of the first changes that are visible at one instant.
	scan(ctx context.Context, limit int, visit func(row [][]byte) error) error
	// maxBytes is the most bytes that the changes can take, by what the database knows of their table.
	maxBytes(ctx context.Context, bytesEach float64) (float64, error)
	// seal stores a batch if the log is of this generation and the batch is the next. Otherwise it does nothing.
	seal(ctx context.Context, generation string, b batch) error
	// entries shows changes by rising id, as the columns of an entry.
	entries(ctx context.Context, spans []span, visit func(row [][]byte) error) error
	// remove deletes a batch and its changes at once, if the log is of this generation and still has it.
	remove(ctx context.Context, generation string, b batch) error
	// begin starts a generation.
	begin(ctx context.Context, generation string) error
	// setMark replaces the mark.
	setMark(ctx context.Context, text string) error
	// discard stops the recording, ends the generation and empties the log, as far as that exists.
	// If a new generation is about to begin, it need only end this one.
	discard(ctx context.Context, recovering bool) error
}

// logState is the log at one instant.
type logState struct {
	capture.Identity
	Database string
	// Denied says that the poller may not read the log. Otherwise the rest is set if it Exists.
	Denied, Exists bool
	// Generation is empty before Setup, and after DropLog.
	Generation string
	// Last is the number of the newest batch. Batches holds those that are not yet removed, oldest first.
	Last    uint64
	Batches []batch
	// Whole says that nobody has emptied it.
	Whole bool
	Mark  string
	// Newest is at least the highest id that is visible.
	Newest uint64
	// Running holds the Postgres transactions that have written and have not ended.
	Running []uint32
}

// first is the number of the oldest batch that can still be read, or be made.
func (l *logState) first() uint64 {
	if len(l.Batches) > 0 {
		return l.Batches[0].Number
	}
	return l.Last + 1
}

// batch is changes that were visible together, and never changes. Its ids are stored once, as spans, so that no change is written a second time.
type batch struct {
	Number uint64
	Spans  []span
}

// span is a first and a last id, with a change for every id between. So no later commit can fall into it.
type span [2]uint64

func (b batch) spansJSON() string {
	text, _ := json.Marshal(b.Spans) // It holds only numbers.
	return string(text)
}

func rowsIn(batches []batch) (rows int) {
	for _, b := range batches {
		for _, s := range b.Spans {
			rows += int(s[1] - s[0] + 1)
		}
	}
	return rows
}

// entry is one row of the log. Its slices are valid until the next.
type entry struct {
	id     uint64
	micros int64
	op     byte
	// origin is the transaction on Postgres, and the connection on MySQL.
	table, layout, origin, before, after []byte
}

func (e *entry) parse(row [][]byte) {
	*e = entry{id: number(row[0]), micros: int64(number(row[1])), op: row[2][0], table: row[3], layout: row[4], origin: row[5], before: row[6], after: row[7]}
}

func number(text []byte) uint64 {
	n, _ := strconv.ParseUint(string(text), 10, 64) // The column is an integer.
	return n
}

// nextBatch makes the next batch of the oldest visible changes that no batch has. Of two changes
// to one row, the later is visible only if the earlier is, and has the higher id. So a batch
// may end anywhere. full says that it left some out.
func nextBatch(ctx context.Context, db queue, log *logState, mostRows int) (next batch, full bool, err error) {
	var sealed []span
	for _, b := range log.Batches {
		sealed = append(sealed, b.Spans...)
	}
	slices.SortFunc(sealed, func(a, b span) int { return cmp.Compare(a[0], b[0]) })
	next.Number = log.Last + 1
	rows, bytes := 0, uint64(0)
	err = db.scan(ctx, rowsIn(log.Batches)+mostRows+1, func(row [][]byte) error {
		id, last := number(row[0]), len(next.Spans)-1
		for len(sealed) > 0 && sealed[0][1] < id {
			sealed = sealed[1:]
		}
		if len(sealed) > 0 && sealed[0][0] <= id {
			return nil
		}
		if full = full || rows == mostRows || bytes >= batchBytes || last+1 == batchSpans; full {
			return nil
		}
		if rows, bytes = rows+1, bytes+number(row[1]); last >= 0 && next.Spans[last][1] == id-1 {
			next.Spans[last][1] = id
		} else {
			next.Spans = append(next.Spans, span{id, id})
		}
		return nil
	})
	return next, full, err
}
