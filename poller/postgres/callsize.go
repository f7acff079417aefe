package postgres

import (
	"context"
	"math"
	"time"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

const (
	// A first call is sized by the seconds that the run has, for a server several times slower than most.
	firstRowsPerSecond = 25_000
	firstSpanPerSecond = 24 << 20
	mostRows           = 2_000_000
	mostSpan           = 512 << 20

	callsPerRun = 6
	longestCall = 8 * time.Second
	mostGrowth  = 8
	// bytesPerRow turns a number of rows into a span of WAL that surely holds as many.
	bytesPerRow = 1 << 10

	// The server keeps a result in a temporary file, with rowFraming around each row. Its size
	// can only be estimated, so a call aims at a share of the most that it may have.
	mostResultBytes, resultShare = 64 << 20, 0.9
	rowFraming                   = 32
	// Binary values double as text, and compressed ones grow far more.
	usualSwell, mostSwell = 2, 256
	// A call whose span is too long to bound its result has few enough rows that they may all be wide.
	wideRow, fewestSparseRows = 8 << 10, 256
)

// callSize bounds a decoding call. Each call reads the WAL again from the slot's restart
// point, so calls should be as large as the run's time and the server's disk allow.
type callSize struct {
	// rows and span are what the time allows.
	rows int
	span pg.LSN

	firstRows int
	firstSpan pg.LSN
	target    time.Duration

	resultBytes float64
	// swell is a result's bytes for each byte of WAL. rowBytes is zero until a row has come.
	swell, rowBytes float64
	// sparseRows is zero unless the last call passed over much WAL for few rows.
	sparseRows int
}

// newCallSize starts from what earlier runs met. A negative fileLimit is none.
func newCallSize(ctx context.Context, earlier *details, fileLimit int64) *callSize {
	left := pg.TimeLeft(ctx)
	seconds := max(left.Seconds(), 0.1)
	s := &callSize{
		firstRows:   int(min(seconds*firstRowsPerSecond, mostRows)),
		firstSpan:   pg.LSN(min(seconds*firstSpanPerSecond, mostSpan)),
		target:      min(left/callsPerRun, longestCall),
		resultBytes: resultShare * mostResultBytes,
		swell:       float64(max(earlier.Swell, usualSwell)),
	}
	if fileLimit >= 0 {
		// A result that fits in work_mem needs no file, and that is at least 64 kB.
		s.resultBytes = min(s.resultBytes, resultShare*float64(max(fileLimit, 64<<10)))
	}
	if earlier.LastRunRows > 0 {
		s.firstRows = min(s.firstRows, 2*earlier.LastRunRows)
		s.firstSpan = min(s.firstSpan, max(s.firstSpan/mostGrowth/mostGrowth, pg.LSN(s.firstRows)*bytesPerRow))
	}
	s.rows, s.span = s.firstRows, s.firstSpan
	return s
}

// next returns the bounds of the next call. Either keeps its result small, unless the changes are unlike the last.
func (s *callSize) next() (rows int, span pg.LSN) {
	rows = max(1, min(s.rows, int(s.resultBytes/max(s.rowBytes, 1))))
	if s.sparseRows > 0 {
		return min(rows, s.sparseRows), s.span
	}
	return rows, min(s.span, s.fittingSpan())
}

func (s *callSize) fittingSpan() pg.LSN { return pg.LSN(s.resultBytes / s.swell) }

// unusualSwell is for the next run's first call, or zero.
func (s *callSize) unusualSwell() int {
	if s.swell <= usualSwell {
		return 0
	}
	return int(math.Ceil(s.swell))
}

// weigh takes in a result, and the span of WAL that it came from.
func (s *callSize) weigh(rows, bytes int, span pg.LSN) {
	wal := float64(max(span, 1))
	if rows > 0 {
		s.rowBytes = max(float64(bytes)/float64(rows), s.rowBytes/2)
		// A small result is mostly the descriptions of its tables.
		s.swell = min(max(float64(bytes)/max(wal, s.resultBytes/mostSwell), s.swell/2, 1), mostSwell)
	}
	s.sparseRows = max(1, min(max(mostGrowth*rows, fewestSparseRows), int(s.resultBytes/wideRow)))
	if fitting := float64(rows) * float64(s.fittingSpan()) / wal; 2*fitting > float64(s.sparseRows) {
		s.sparseRows = 0
	}
}

// overflowed takes in a call of up to so many rows whose result the server had no room for.
func (s *callSize) overflowed(rows int) {
	s.rowBytes = max(s.rowBytes, mostGrowth*s.resultBytes/float64(rows))
	s.swell = min(s.swell*mostGrowth, mostSwell)
}

// adjust sizes the next call by the time that the last one took. It never goes below the
// first size: what makes a small call slow is a cost that every call has.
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
