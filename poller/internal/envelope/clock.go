package envelope

import (
	"strconv"
	"time"
)

// clock is a time as its digits, formatted once for all three units.
type clock struct{ digits []byte }

func (c *clock) set(t time.Time) {
	c.digits = strconv.AppendInt(c.digits[:0], max(t.UnixNano(), int64(time.Millisecond)), 10)
}

func (c *clock) millis() []byte { return c.digits[:len(c.digits)-6] }
func (c *clock) micros() []byte { return c.digits[:len(c.digits)-3] }
func (c *clock) nanos() []byte  { return c.digits }

// eventsPerReading share one reading of the clock, which costs as much as several columns.
// They are a few microseconds apart, unless the stream holds them up.
const eventsPerReading = 32

// present is the envelope's own time. A new transaction or chunk always gets a new reading.
type present struct {
	clock
	uses int
	// ending is the envelope's JSON after the operation's letter.
	ending []byte
}

func (p *present) tick() {
	if p.uses++; p.uses%eventsPerReading != 1 {
		return
	}
	p.set(time.Now())
	p.ending = append(append(p.ending[:0], `","ts_ms":`...), p.millis()...)
	p.ending = append(append(p.ending, `,"ts_us":`...), p.micros()...)
	p.ending = append(append(append(p.ending, `,"ts_ns":`...), p.nanos()...), '}')
}
