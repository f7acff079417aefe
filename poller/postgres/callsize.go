package postgres

import (
	"context"
	"time"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

const (
	// A first call is sized by the seconds that the run has, for a server several times slower than most.
	firstRowsPerSecond = 25_000
	firstSpanPerSecond = 24 << 20
	// These bound the result that the server keeps in a temporary file.
	mostRows = 2_000_000
	mostSpan = 512 << 20

	callsPerRun = 6
	longestCall = 8 * time.Second
	mostGrowth  = 8
	// bytesPerRow turns a number of rows into a span of WAL that surely holds as many.
	bytesPerRow = 1 << 10
)

// callSize bounds a decoding call. Each call reads the WAL again from the slot's restart
// point, so calls should be as large as the run's time allows.
type callSize struct {
	rows int
	span pg.LSN

	firstRows int
	firstSpan pg.LSN
	target    time.Duration
}

// newCallSize starts lower if the last run took only so many rows of its last call.
func newCallSize(ctx context.Context, lastRunRows int) *callSize {
	left := pg.TimeLeft(ctx)
	seconds := max(left.Seconds(), 0.1)
	s := &callSize{
		firstRows: int(min(seconds*firstRowsPerSecond, mostRows)),
		firstSpan: pg.LSN(min(seconds*firstSpanPerSecond, mostSpan)),
		target:    min(left/callsPerRun, longestCall),
	}
	if lastRunRows > 0 {
		s.firstRows = min(s.firstRows, 2*lastRunRows)
		s.firstSpan = min(s.firstSpan, max(s.firstSpan/mostGrowth/mostGrowth, pg.LSN(s.firstRows)*bytesPerRow))
	}
	s.rows, s.span = s.firstRows, s.firstSpan
	return s
}

// adjust sizes the next call by the last one. It never goes below the first size: what
// makes a small call slow is a cost that every call has.
func (s *callSize) adjust(took time.Duration, rows int, rereads bool) {
	if rows == 0 && rereads {
		// Inside a long transaction, only reaching its commit helps.
		s.span = min(s.span*mostGrowth, 1<<40)
		return
	}
	factor := min(float64(s.target)/float64(max(took, 1)), mostGrowth)
	if rows >= s.rows || factor < 1 {
		s.rows = max(s.firstRows, int(min(float64(max(s.rows, rows))*factor, mostRows)))
	}
	s.span = max(s.firstSpan, pg.LSN(min(float64(s.span)*factor, mostSpan)))
}
