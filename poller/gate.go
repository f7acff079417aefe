package poller

import (
	"math"
	"time"
)

// fewestWaiting messages or runs of a row may always be queued, where each waits for the one before.
const fewestWaiting = 4

// EndAt says when the Publisher will be stopped. It then sends nothing ahead of a message that cannot be
// acknowledged by then, since the next run would have to send it again. It comes before Publish.
func (p *Publisher) EndAt(end time.Time) { p.end = end }

// ungate queues messages in their order, as far as prerequisites, the pacer and hot rows allow. The caller holds the lock.
func (p *Publisher) ungate() {
	defer p.dispatch()
	now, left := time.Now(), time.Duration(math.MaxInt64)
	if !p.end.IsZero() {
		left = p.end.Sub(now)
	}
	window, mostWaiting := p.pacer.window(now, left, p.roundTrip), fewestWaiting
	if p.roundTrip > 0 {
		mostWaiting = max(fewestWaiting, int(left/2/p.roundTrip))
	}
	for ; p.gated > 0; p.gated, p.queued = p.gated-1, 0 {
		b := p.blocks[len(p.blocks)-p.gated]
		if len(p.prerequisites) > 0 && p.prerequisites[0] <= b.prerequisites {
			return
		}
		for ; p.queued < len(b.entries); p.queued++ {
			e := &b.entries[p.queued]
			// A single lane cannot run ahead of itself.
			if p.outstanding >= window && (e.queue.Lanes != 1 || p.pacer.Rate > 0) || e.queue.Lanes == 0 && e.queue.rows[e.row].waiting/e.queue.runLength(e) >= mostWaiting {
				return
			}
			p.sequence++
			e.sequence = p.sequence
			e.queue.enqueue(e)
			p.outstanding += e.cost()
		}
	}
}
