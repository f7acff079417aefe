package postgres

import (
	"context"
	"errors"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

const (
	// chainedBacklog is the least WAL that is worth two more connections.
	chainedBacklog = 32 << 20
	// chainStep is the rows of a chain's first call, and the least that each adds. Small calls let
	// publishing start early, and large ones read less WAL again.
	chainStep = 125_000
)

// chain reads a large backlog on two connections in turn. While the rows of one call are
// published, the server decodes the next on a copy of that call's slot, which stands just behind them.
// So it still decodes only one call at a time.
type chain struct {
	sessions [2]pg.Session
	slots    [2]string
	// end stays what it was at the start, so that the chain runs out under writes too.
	end pg.LSN
	// next is under way.
	next  *link
	links int
	stop  context.CancelFunc
	ctx   context.Context
}

// link is a call in a goroutine of its own, which has the reader's decoder from turn until done.
type link struct {
	call
	ready, turn, done chan struct{}
	err               error
}

var errNothingLeft = errors.New("the chain has reached the end of the log")

// wantsChain is false behind a long transaction, where every further call costs more than it gains,
// and for a stream so slow that a whole run takes only a few small calls.
func (r *reader) wantsChain() bool {
	backlog, slot := r.end-r.position.lsn, r.status.Slot
	return !r.peeking && !r.copied && !r.unchained && (r.Pace == 0 || r.Pace > 4*chainStep) && backlog > chainedBacklog && slot.Confirmed-slot.Restart < backlog
}

func (r *reader) startChain(ctx context.Context) {
	c := &chain{end: r.end, sessions: [2]pg.Session{{Connect: r.connectors.Reader}, {Connect: r.connectors.Reader}}}
	c.ctx, c.stop = context.WithCancel(ctx)
	r.chain = c
	r.extendChain(r.Slot, r.position.lsn, 0)
}

// extendChain starts a call on a copy of source, which must not stand beyond latest.
func (r *reader) extendChain(source string, latest pg.LSN, lastLimit int) {
	c, span := r.chain, r.size.span
	side, former := c.links%2, c.slots[c.links%2]
	l := &link{ready: make(chan struct{}), turn: make(chan struct{}), done: make(chan struct{}), call: call{
		db: &c.sessions[side], slot: r.newCopyName(), publication: r.Publication, end: c.end,
		limit: min(r.size.rows, lastLimit+max(chainStep, lastLimit/4)),
	}}
	l.decoded = func() error {
		close(l.ready)
		select {
		case <-l.turn:
			return nil
		case <-c.ctx.Done():
			return context.Cause(c.ctx)
		}
	}
	c.next, c.links, c.slots[side] = l, c.links+1, l.slot
	decoder := r.decoder
	go func() {
		defer close(l.done)
		var confirmed pg.LSN
		if former != "" {
			l.err = l.db.Exec(c.ctx, dropTemporary(former))
		}
		if l.err == nil {
			confirmed, l.err = copySlot(c.ctx, l.db, source, l.slot)
		}
		if l.err == nil && (confirmed >= l.end || confirmed > latest) {
			l.err = errNothingLeft
		}
		if l.end = min(l.end, confirmed+span); l.err == nil {
			l.err = l.run(c.ctx, decoder)
		}
	}()
}

// followChain publishes the call that is under way, and reports whether there was one. If a call
// fails before its rows, the chain ends, and a call on the main connection meets the cause.
func (r *reader) followChain(ctx context.Context) (followed bool, _ error) {
	l := r.chain.next
	select {
	case <-l.ready:
	case <-l.done:
		if ctx.Err() != nil {
			return false, r.explain(ctx, context.Cause(ctx))
		}
		r.unchained = !errors.Is(l.err, errNothingLeft) || r.chain.links == 1
		r.closeChain(ctx)
		return false, nil
	}
	r.extendChain(l.slot, everything, l.limit)
	close(l.turn)
	<-l.done
	return true, r.conclude(ctx, &l.call, l.err)
}

// closeChain returns once its copies are gone.
func (r *reader) closeChain(ctx context.Context) {
	c := r.chain
	if c == nil {
		return
	}
	r.chain = nil
	c.stop()
	<-c.next.done
	for i := range c.sessions {
		c.sessions[i].Close()
	}
	for _, slot := range c.slots {
		r.awaitGone(ctx, slot)
	}
}
