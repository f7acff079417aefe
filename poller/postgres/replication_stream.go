package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	// A longer backlog is read faster through SQL.
	longestFedBacklog = 32 << 20
	// longestFeed bounds the WAL that its copy of the slot holds, which never moves.
	longestFeed = 5 * time.Minute
	// listenTime is how long one read listens. A wait of blockedTime in it shows that nothing was queued.
	listenTime, blockedTime = 10 * time.Millisecond, 200 * time.Microsecond
	// The looks at the catalogs are at least this far apart, and take at most one part in lookShare of the time.
	lookInterval, lookShare = 2 * time.Second, 100
)

// feed is how a lingering run reads once it is near the end of the log. Every SQL call decodes
// again from the slot's restart point, and a replication connection does so only once.
//
// Its changes come before the look at the catalogs that vouches for them. So they are
// published at once, and the checkpoint is held back to the last look.
type feed struct {
	walSender
	nextLook time.Time
	// owed is the end of the log at the look before the last. Silence before it is no sign of having caught up.
	owed pg.LSN
	// recent holds the transactions since the last look.
	recent []uint32
}

// wantsFeed goes by the last look. SQL calls can stop at a standby's place, and can be left
// waiting for a snapshot window or a rate limit; a replication connection can do neither.
func (r *reader) wantsFeed() bool {
	s, st := r.settings, r.status
	switch {
	case !s.Linger || !s.ReplicationProtocol || r.peeking || r.feedRefused || s.MaxEventsPerSecond > 0 || s.MaxBytesPerSecond > 0:
		return false
	// A feed would carry on through a standby's promotion before a look had seen it.
	case st.Standby || r.awaited(st.Standbys).Names != "" || st.Standbys.Slots != nil:
		return false
	}
	return r.chain == nil && r.position.step == 0 && st.Flushed < r.position.lsn+longestFedBacklog && !slices.ContainsFunc(r.checkpoints.State().Snapshots, state.Snapshot.Active)
}

// startFeed leaves the run to SQL calls if the server, or something before it, refuses.
func (r *reader) startFeed(ctx context.Context) error {
	if err := r.main.LoadCharset(ctx); err != nil {
		return err
	}
	if r.dropCopy(ctx); r.position != r.start {
		if err := r.alignSlot(ctx); err != nil {
			return err
		}
	}
	f := &feed{owed: r.status.Flushed, walSender: walSender{Session: pg.Session{Connect: replicating(r.connectors.Reader)}}, nextLook: time.Now().Add(lookInterval)}
	r.copyName = r.newCopyName()
	confirmed, err := f.open(ctx, r.Slot, r.copyName)
	if err == nil && confirmed > r.position.lsn {
		f.Close()
		return slotAhead(r.Slot, confirmed, r.position.lsn)
	}
	if err == nil {
		err = f.start(ctx, r.copyName, r.Publication, r.position.lsn)
	}
	if err != nil {
		f.Close()
		r.dropCopy(ctx)
		r.feedRefused = true
		return context.Cause(ctx)
	}
	r.feed = f
	r.checkpoints.CapCheckpoint(r.position.String())
	return nil
}

func (r *reader) closeFeed() {
	if r.feed != nil {
		r.feed.Close()
	}
}

// stopFeed takes a last look, after which the checkpoint may cover all that came.
func (r *reader) stopFeed(ctx context.Context) error {
	r.closeFeed()
	if err := r.look(ctx); err != nil {
		return err
	}
	r.feed = nil
	r.checkpoints.CapCheckpoint("")
	return nil
}

func (r *reader) look(ctx context.Context) error {
	began, vouched := time.Now(), r.position.String()
	r.feed.owed = r.status.Flushed
	if err := r.refresh(ctx); err != nil {
		return err
	}
	if err := r.decoder.relations.prime(ctx); err != nil {
		return err
	}
	r.checkpoints.CapCheckpoint(vouched)
	r.feed.nextLook = time.Now().Add(max(lookInterval, lookShare*time.Since(began)))
	return nil
}

// listen publishes what comes for a moment, and up to the end of a transaction.
func (r *reader) listen(ctx context.Context) (caughtUp bool, err error) {
	defer func() { r.checkpoints.Watermark(r.position.append(nil)) }()
	f, inside, idle := r.feed, false, r.position.lsn
	failed := func(err error) error {
		return r.explain(ctx, fmt.Errorf("the replication connection that streams the slot %s ended; the next run goes on from the checkpoint: %w", r.Slot, err))
	}
	var until time.Time
	for now := time.Now(); inside || until.IsZero() || now.Before(until); {
		if !now.Before(until) {
			until = now.Add(listenTime)
			if err := cmp.Or(context.Cause(ctx), f.Conn.Conn().SetReadDeadline(until), f.keepAlive()); err != nil {
				return false, failed(err)
			}
		}
		at, data, err := f.next()
		caughtUp = caughtUp || !inside && time.Since(now) > blockedTime
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
		case err != nil:
			return false, failed(err)
		case len(data) > 0:
			if err := r.decoder.accept(ctx, at, data); err != nil {
				return false, err
			}
			inside = data[0] != commitMessage
		case !inside:
			idle = max(idle, f.sent)
		}
		now = time.Now()
	}
	if err := r.decoder.finish(ctx); err != nil {
		return false, err
	}
	if idle > r.position.lsn {
		r.position = logPosition{r.position.epoch, idle, 0}
	}
	if caughtUp = caughtUp && r.position.lsn >= f.owed; caughtUp {
		r.reachedEnd, r.Pace = true, 0
	}
	r.gained = r.gained || caughtUp || r.position != r.start
	if time.Now().After(f.nextLook) {
		err = r.look(ctx)
	}
	return caughtUp, err
}

// vouch looks at the catalogs at once if a Relation message shows that the last look is out of date.
func (r *reader) vouch(ctx context.Context, rel *relation, xid uint32) error {
	listed := r.status.ByID[rel.id]
	current := listed != nil && listed.Published && listed.TableName == rel.Name
	if cat := r.decoder.relations.catalog; current && cat != nil && cat.Table(rel.id) != nil {
		current = cat.Table(rel.id).HasLayout(rel.Layout)
	} else if current && listed.Parent != "" && cat != nil && len(r.Partitions) > 0 {
		table := cat.Table(r.Partitions[rel.id].Table)
		current = table != nil && hasPartitionLayout(table, rel.Layout)
	}
	if current {
		return nil
	}
	if err := r.awaitVisible(ctx, &r.main, []uint32{xid}); err != nil {
		return err
	}
	return r.look(ctx)
}
