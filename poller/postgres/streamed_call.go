package postgres

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"time"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

const (
	// streamedTime is how long a streamed call goes on before the run looks at anything else.
	streamedTime = 2 * time.Second
	// The server sends each streamed change on its own, which costs it as much as reading this many times its WAL again.
	rereadSpans = 32
)

// backlogStream takes the place of SQL calls where they cannot be both small and few. The server keeps no
// result for it, and reads the WAL again only once. Like a call, it publishes nothing beyond the last catalog check.
type backlogStream struct {
	walSender
	copyName string
}

// wantsBacklogStream holds once calls have shown that each would spend its time on old WAL, as behind a long transaction.
// The server would wait for a connection that a snapshot window leaves unread.
func (r *reader) wantsBacklogStream() bool {
	span := r.size.fittingSpan()
	return r.mayStream() && !r.status.Standby && r.checkpoints.Room() == math.MaxInt && r.checkpoints.Published() > 0 && r.size.sparseRows == 0 &&
		r.reread > rereadSpans*span && r.end > r.position.lsn+2*span
}

func (r *reader) mayStream() bool {
	return r.settings.ReplicationProtocol && !r.streamRefused && !r.pooled
}

// openBacklogStream leaves the run to SQL calls if the server, or something before it, refuses.
func (r *reader) openBacklogStream(ctx context.Context) error {
	r.closePrefetcher(ctx)
	r.dropCopy(ctx)
	if err := r.alignSlot(ctx); err != nil {
		return err
	}
	b := &backlogStream{walSender{Session: pg.Session{Connect: replicating(r.connectors.Reader)}}, r.newCopyName()}
	r.backlog = b
	confirmed, err := b.open(ctx, r.Slot, b.copyName)
	if err == nil && confirmed > r.position.lsn {
		return slotAhead(r.Slot, confirmed, r.position.lsn)
	}
	if err == nil {
		err = b.start(ctx, b.copyName, r.Publication, r.position.lsn)
	}
	if err != nil {
		r.closeBacklogStream(ctx)
		r.streamRefused = true
		return context.Cause(ctx)
	}
	return nil
}

// closeBacklogStream returns once its copy of the slot is gone.
func (r *reader) closeBacklogStream(ctx context.Context) {
	if b := r.backlog; b != nil {
		r.backlog = nil
		b.Close()
		r.awaitGone(ctx, b.copyName)
	}
}

// callStreamed publishes whole transactions for a while, and ends the stream unless more should follow at once.
func (r *reader) callStreamed(ctx context.Context) error {
	defer func() { r.checkpoints.Watermark(r.position.append(nil)) }()
	room := r.checkpoints.Room()
	reached, err := r.receiveBacklog(ctx, room)
	if err == nil {
		err = r.decoder.finish(ctx)
	}
	if err != nil {
		return r.explain(ctx, err)
	}
	if reached && r.end > r.position.lsn {
		r.position = logPosition{r.position.epoch, r.end, 0}
	}
	if reached || room < math.MaxInt || r.status.Standby || time.Since(r.backlog.opened) > longestStream {
		r.closeBacklogStream(ctx)
	}
	return nil
}

// receiveBacklog stops between transactions, and reports whether that is at the read's end.
func (r *reader) receiveBacklog(ctx context.Context, mostRows int) (reached bool, _ error) {
	w, began := r.backlog, time.Now()
	var until time.Time
	for rows := 0; ; {
		if now := time.Now(); !now.Before(until) {
			until = now.Add(listenTime)
			if err := cmp.Or(context.Cause(ctx), w.Conn.Conn().SetReadDeadline(until), w.keepAlive()); err != nil {
				return false, r.streamEnded(err)
			}
		}
		at, data, err := w.next()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return false, r.streamEnded(err)
		case len(data) == 0:
			// Inside a transaction, this is no further than the start of its commit.
			if w.sent >= r.end {
				return true, nil
			}
		case data[0] == beginMessage && r.decoder.message.parse(data) == nil && r.decoder.message.lsn >= r.end:
			return true, nil
		default:
			rows, r.received = rows+1, r.received+1
			if err := r.decoder.accept(ctx, at, data); err != nil {
				return false, err
			}
			if data[0] == commitMessage && (at >= r.end || rows >= mostRows || time.Since(began) > streamedTime) {
				return at >= r.end, nil
			}
		}
	}
}
