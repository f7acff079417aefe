package postgres

import (
	"context"
	"errors"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

const (
	// prefetchedBacklog is the least WAL that is worth two more connections.
	prefetchedBacklog = 32 << 20
	// prefetchStep is the rows of the first prefetch, and the least that each adds. Small calls let
	// publishing start early, and large ones read less WAL again.
	prefetchStep = 125_000
)

// prefetcher reads a large backlog on two connections in turn. While the rows of one call are
// published, the server decodes the next on a copy of that call's slot, which stands just behind them.
// So it still decodes only one call at a time.
type prefetcher struct {
	sessions [2]pg.Session
	slots    [2]string
	// end stays what it was at the start, so that prefetching ends under writes too.
	end pg.LSN
	// next is under way.
	next    *prefetch
	started int
	stop    context.CancelFunc
	ctx     context.Context
}

// prefetch is a call in a goroutine of its own, which has the reader's decoder from turn until done.
type prefetch struct {
	call
	ready, turn, done chan struct{}
	err               error
}

var errNothingLeft = errors.New("prefetching has reached the end of the log")

// wantsPrefetch is false behind a long transaction, where every further call costs more than it gains,
// and for a stream so slow that a whole run takes only a few small calls.
func (r *reader) wantsPrefetch() bool {
	backlog, slot := r.end-r.position.lsn, r.status.Slot
	fast := (r.LastRunRows == 0 || r.LastRunRows > 4*prefetchStep) && r.checkpoints.Room() > prefetchStep
	return !r.peeking && !r.copied && !r.prefetchOff && fast && backlog > prefetchedBacklog && slot.Confirmed-slot.Restart < backlog
}

func (r *reader) startPrefetcher(ctx context.Context) {
	c := &prefetcher{end: r.end, sessions: [2]pg.Session{{Connect: r.connectors.Reader}, {Connect: r.connectors.Reader}}}
	c.ctx, c.stop = context.WithCancel(ctx)
	r.prefetcher = c
	r.prefetchNext(r.Slot, r.position.lsn, 0)
}

// prefetchNext starts a call on a copy of source, which must not stand beyond latest.
func (r *reader) prefetchNext(source string, latest pg.LSN, lastLimit int) {
	c := r.prefetcher
	rows, span := r.size.next()
	side, former := c.started%2, c.slots[c.started%2]
	p := &prefetch{ready: make(chan struct{}), turn: make(chan struct{}), done: make(chan struct{}), call: call{
		db: &c.sessions[side], slot: r.newCopyName(), publication: r.Publication, end: c.end,
		limit: min(rows, lastLimit+max(prefetchStep, lastLimit/4)),
	}}
	p.decoded = func() error {
		close(p.ready)
		select {
		case <-p.turn:
			return nil
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	c.next, c.started, c.slots[side] = p, c.started+1, p.slot
	decoder := r.decoder
	go func() {
		defer close(p.done)
		var confirmed pg.LSN
		if former != "" {
			p.err = p.db.Exec(c.ctx, dropTemporary(former))
		}
		if p.err == nil {
			confirmed, p.err = copySlot(c.ctx, p.db, source, p.slot)
		}
		if p.err == nil && (confirmed >= p.end || confirmed > latest) {
			p.err = errNothingLeft
		}
		if p.from, p.end = confirmed, min(p.end, confirmed+span); p.err == nil {
			p.err = p.run(c.ctx, decoder)
		}
	}()
}

// publishPrefetched publishes the call that is under way, and reports whether there was one. If a call
// fails before its rows, prefetching ends, and a call on the main connection meets the cause.
func (r *reader) publishPrefetched(ctx context.Context) (followed bool, _ error) {
	p := r.prefetcher.next
	select {
	case <-p.ready:
	case <-p.done:
		if ctx.Err() != nil {
			return false, r.explain(ctx, context.Cause(ctx))
		}
		r.prefetchOff = !errors.Is(p.err, errNothingLeft) || r.prefetcher.started == 1
		r.closePrefetcher(ctx)
		return false, nil
	}
	r.prefetchNext(p.slot, everything, p.limit)
	close(p.turn)
	if <-p.done; p.overflowed(p.err) {
		r.closePrefetcher(ctx)
		return true, r.avoidFileLimit(ctx, &p.call, p.err)
	}
	return true, r.finishCall(ctx, &p.call, p.err)
}

// closePrefetcher returns once its copies are gone.
func (r *reader) closePrefetcher(ctx context.Context) {
	c := r.prefetcher
	if c == nil {
		return
	}
	r.prefetcher = nil
	c.stop()
	<-c.next.done
	for i := range c.sessions {
		c.sessions[i].Close()
	}
	for _, slot := range c.slots {
		r.awaitGone(ctx, slot)
	}
}
