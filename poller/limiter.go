package poller

import "time"

// burst is the longest that a capped Publisher sends in one request.
const burst = 50 * time.Millisecond

// limiter spaces requests out. A rate of zero is no limit. It is no token bucket, whose burst
// would have to hold the largest message, and would then let that much through above the cap.
type limiter struct {
	events, bytes float64 // a second
	next          time.Time
}

// Limit caps what the Publisher sends in a second, repeats included. Call it before Publish.
func (p *Publisher) Limit(events, bytes float64) { p.limiter = limiter{events: events, bytes: bytes} }

// narrow keeps batches small enough that the rate is even.
func (c *limiter) narrow(d Destination) Destination {
	if c.events > 0 {
		d.MaxBatchMessages = min(d.MaxBatchMessages, max(1, int(c.events*burst.Seconds())))
	}
	if c.bytes > 0 {
		d.MaxBatchBytes = min(d.MaxBatchBytes, int(c.bytes*burst.Seconds()))
	}
	return d
}

// reserveTurn books the time that a request takes up, and returns the wait for it.
func (p *Publisher) reserveTurn(entries []*entry) time.Duration {
	c, seconds := &p.limiter, 0.0
	if c.events > 0 {
		seconds = float64(len(entries)) / c.events
	}
	if c.bytes > 0 {
		size := 0
		for _, e := range entries {
			size += e.size
		}
		seconds = max(seconds, float64(size)/c.bytes)
	}
	if seconds == 0 {
		return 0
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	wait := max(0, time.Until(c.next))
	c.next = time.Now().Add(wait + time.Duration(seconds*float64(time.Second)))
	return wait
}
