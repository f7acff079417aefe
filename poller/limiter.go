package poller

import (
	"time"

	"github.com/rowferry/rowferry/shared/retry"
)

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

// book takes the next turn for a request, and returns the time of it.
func (c *limiter) book(now time.Time, events, bytes int) time.Time {
	seconds := 0.0
	if c.events > 0 {
		seconds = float64(events) / c.events
	}
	if c.bytes > 0 {
		seconds = max(seconds, float64(bytes)/c.bytes)
	}
	turn := later(c.next, now)
	c.next = turn.Add(time.Duration(seconds * float64(time.Second)))
	return turn
}

// bookTurn finds the time at which both the user's caps and the stream's allowance let a request go. The caller holds the lock.
func (p *Publisher) bookTurn(r *request, entries []*entry) {
	size, cost, now := 0, 0, time.Now()
	for _, e := range entries {
		size, cost = size+e.size, cost+e.cost()
	}
	r.turn = later(p.limiter.book(now, len(entries), size), p.pacer.book(now, cost))
	if r.early = r.turn.After(now); r.early {
		p.awaitingTurn++
	}
}

// awaitTurn reports false if the Publisher has stopped or failed meanwhile.
func (p *Publisher) awaitTurn(r *request) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	// A refusal of another request may put the turn off.
	for !p.stopped && p.failure == nil {
		wait := time.Until(later(r.turn, p.pacer.resume))
		if wait <= 0 {
			break
		}
		p.mu.Unlock()
		_ = retry.Sleep(p.pauseCtx, wait) // It is cut short only by Stop.
		p.mu.Lock()
	}
	if r.early {
		p.awaitingTurn--
		p.dispatch()
	}
	return !p.stopped && p.failure == nil
}
