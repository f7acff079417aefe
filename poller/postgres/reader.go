package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// reader is one run's reading of the slot. Its checkpoint's position is how far it has handed changes to the publisher.
type reader struct {
	*Source
	*checkpoint
	out         *poller.Output
	checkpoints poller.Checkpointer
	start       logPosition

	status *status // of the read under way
	// end is as far as that read may go. reached is what Reach would be, had nothing been claimed ahead.
	end, reached pg.LSN
	encoder      *envelope.Encoder
	decoder      *decoder
	size         *callSize

	// copyName is that of the temporary slot. The server drops it on any error, and then copied is false.
	copyName        string
	copied, peeking bool
	// chain is nil unless a large backlog is being read.
	chain     *chain
	unchained bool
	// feed is nil while the run makes SQL calls.
	feed        *feed
	feedRefused bool
	nextAdvance time.Time
	// released is where the slot stands, if known. lagging says that it holds more WAL than that needs.
	released pg.LSN
	lagging  bool
	// gained says that this run has left some WAL behind for good.
	gained, reachedEnd bool
	// received counts the rows of all its calls.
	received int
}

func (r *reader) read(ctx context.Context) (caughtUp bool, err error) {
	if r.feed != nil && (!r.wantsFeed() || time.Since(r.feed.opened) > longestFeed) {
		err = r.stopFeed(ctx)
		r.dropCopy(ctx)
	} else if r.feed == nil {
		err = r.refresh(ctx)
	}
	if err == nil && r.feed == nil && r.wantsFeed() {
		if err = r.decoder.relations.prime(ctx); err == nil {
			err = r.startFeed(ctx)
		}
	}
	if err != nil {
		return false, err
	}
	if r.feed != nil {
		return r.listen(ctx)
	}
	if r.end, err = r.safeEnd(ctx); err != nil {
		return false, err
	}
	if err := r.decode(ctx); err != nil {
		return false, err
	}
	if caughtUp = r.position.lsn >= r.status.Flushed; caughtUp {
		r.closeChain(ctx)
	}
	if caughtUp && !r.reachedEnd {
		r.reachedEnd, r.gained, r.Pace = true, true, 0
	}
	r.liftBarriers(r.status)
	r.describe()
	return caughtUp, nil
}

// refresh finds the end of the log, and then checks that nothing before it is missing.
func (r *reader) refresh(ctx context.Context) error {
	st, err := r.inspect(ctx, &r.main)
	if err != nil {
		return err
	}
	if err := r.crossFailover(ctx, st); err != nil {
		return err
	}
	if err := r.reconcile(st, r.settings, r.out.Warn); err != nil {
		return err
	}
	if r.settleReach(st); r.status == nil {
		r.lagging = st.Slot.Confirmed-st.Slot.Restart > restartLag
		// A pooler makes up the process id that it tells its clients.
		r.peeking = st.PID != r.main.Conn.PID()
		r.encoder = pg.NewEncoder(r.settings, st.Database, r.out, r.start.String())
		r.decoder = newDecoder(r)
		r.size = newCallSize(ctx, r.Pace)
	}
	r.status, r.released = st, st.Slot.Confirmed
	if r.feed != nil {
		r.liftBarriers(st)
		r.Unseen, r.feed.recent = append(r.Unseen, r.feed.recent...), r.feed.recent[:0]
	}
	r.Unseen = slices.DeleteFunc(r.Unseen, func(xid uint32) bool { return !slices.Contains(st.Running, xid) })
	r.decoder.relations.doubtDetached()
	if err := r.completeTables(ctx); err != nil {
		return err
	}
	r.decoder.relations.expire()
	return nil
}

func (r *reader) describe() { r.checkpoints.Describe(r.tables, capture.MarshalDetails(r.details)) }

// decode publishes the result of one call, if there is anything to read.
func (r *reader) decode(ctx context.Context) error {
	unread := r.end > r.position.lsn
	if unread {
		if err := r.main.LoadCharset(ctx); err != nil {
			return err
		}
	}
	if unread && r.chain == nil && r.wantsChain() {
		if err := r.alignSlot(ctx); err != nil {
			return err
		}
		r.startChain(ctx)
	}
	// The server decodes meanwhile, if a chain has started.
	if err := r.decoder.relations.prime(ctx); err != nil || !unread {
		return err
	}
	if r.chain != nil {
		if followed, err := r.followChain(ctx); followed || err != nil {
			return err
		}
	}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	return r.callOnce(ctx)
}

func (r *reader) explain(ctx context.Context, err error) error {
	var failure *pgconn.PgError
	outOfTime := errors.Is(ctx.Err(), context.DeadlineExceeded) && errors.Is(err, context.Cause(ctx))
	if outOfTime && !r.reachedEnd {
		r.Pace = r.received + 1
		r.describe()
	}
	switch {
	case outOfTime && !r.gained && r.checkpoints.Published() == 0:
		return &poller.StalledError{Reason: fmt.Sprintf("Postgres could not decode its WAL after %s within the budget. It decodes a transaction as a whole, "+
			"and reads again from the start of the oldest open one. Raise ROWFERRY_BUDGET, and a function's timeout with it; nothing is lost meanwhile", r.position.lsn)}
	case errors.As(err, &failure) && failure.Code == pg.UndefinedObject && (failure.Routine == "get_publication_oid" || failure.Routine == "GetPublicationByName"):
		return &poller.GapError{Reason: fmt.Sprintf("the slot %s holds changes from before the publication %s was made, which no retry can decode", r.Slot, r.Publication)}
	case errors.As(err, &failure):
		return fmt.Errorf("reading the replication slot %s: %w", r.Slot, pg.WithoutValues(err))
	}
	return err
}
