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
	longestStreamedBacklog = 32 << 20
	// longestStream bounds the WAL that its copy of the slot holds, which never moves.
	longestStream = 5 * time.Minute
	// listenTime is how long one read listens. A wait of blockedTime in it shows that nothing was queued.
	listenTime, blockedTime = 10 * time.Millisecond, 200 * time.Microsecond
	// The catalog checks are at least this far apart, and take at most one part in checkShare of the time.
	checkInterval, checkShare = 2 * time.Second, 100
)

// replicationStream is how a lingering run reads once it is near the end of the log. Every SQL call decodes
// again from the slot's restart point, and a replication connection does so only once.
//
// Its changes come before the catalog check that shows them to be complete. So they are
// published at once, and the checkpoint is capped at the last check.
type replicationStream struct {
	walSender
	nextCheck time.Time
	// target is the end of the log at the check before the last. Silence before it is no sign of having caught up.
	target pg.LSN
	// recent holds the transactions since the last catalog check.
	recent []uint32
}

// wantsStream goes by the last catalog check. SQL calls can stop at a standby's place, and can be left
// waiting for a snapshot window or a rate limit; a replication connection can do neither.
func (r *reader) wantsStream() bool {
	s, st := r.settings, r.status
	switch {
	case !s.Linger || !s.ReplicationProtocol || r.peeking || r.streamRefused || s.MaxEventsPerSecond > 0 || s.MaxBytesPerSecond > 0:
		return false
	// It would carry on through a standby's promotion before a catalog check had seen it.
	case st.Standby || r.awaited(st.Standbys).Names != "" || st.Standbys.Slots != nil:
		return false
	}
	return r.prefetcher == nil && r.backlog == nil && r.position.step == 0 && st.Flushed < r.position.lsn+longestStreamedBacklog && !slices.ContainsFunc(r.checkpoints.State().Snapshots, state.Snapshot.Active)
}

// startStream leaves the run to SQL calls if the server, or something before it, refuses.
func (r *reader) startStream(ctx context.Context) error {
	if err := r.main.LoadCharset(ctx); err != nil {
		return err
	}
	if r.dropCopy(ctx); r.position != r.start {
		if err := r.alignSlot(ctx); err != nil {
			return err
		}
	}
	w := &replicationStream{target: r.status.Flushed, walSender: walSender{Session: pg.Session{Connect: replicating(r.connectors.Reader)}}, nextCheck: time.Now().Add(checkInterval)}
	r.copyName = r.newCopyName()
	confirmed, err := w.open(ctx, r.Slot, r.copyName)
	if err == nil && confirmed > r.position.lsn {
		w.Close()
		return slotAhead(r.Slot, confirmed, r.position.lsn)
	}
	if err == nil {
		err = w.start(ctx, r.copyName, r.Publication, r.position.lsn)
	}
	if err != nil {
		w.Close()
		r.dropCopy(ctx)
		r.streamRefused = true
		return context.Cause(ctx)
	}
	r.stream = w
	r.checkpoints.CapCheckpoint(r.position.String())
	return nil
}

func (r *reader) closeStream() {
	if r.stream != nil {
		r.stream.Close()
	}
}

// stopStream checks the catalog once more, after which the checkpoint may cover all that came.
func (r *reader) stopStream(ctx context.Context) error {
	r.closeStream()
	if err := r.checkCatalog(ctx); err != nil {
		return err
	}
	r.stream = nil
	r.checkpoints.CapCheckpoint("")
	return nil
}

func (r *reader) checkCatalog(ctx context.Context) error {
	began, checked := time.Now(), r.position.String()
	r.stream.target = r.status.Flushed
	if err := r.refresh(ctx); err != nil {
		return err
	}
	if err := r.decoder.relations.preload(ctx); err != nil {
		return err
	}
	r.checkpoints.CapCheckpoint(checked)
	r.stream.nextCheck = time.Now().Add(max(checkInterval, checkShare*time.Since(began)))
	return nil
}

// listen publishes what comes for a moment, and up to the end of a transaction.
func (r *reader) listen(ctx context.Context) (caughtUp bool, err error) {
	defer func() { r.checkpoints.Watermark(r.position.append(nil)) }()
	w, inside, idle := r.stream, false, r.position.lsn
	failed := func(err error) error { return r.explain(ctx, r.streamEnded(err)) }
	var until time.Time
	for now := time.Now(); inside || until.IsZero() || now.Before(until); {
		if !now.Before(until) {
			until = now.Add(listenTime)
			if err := cmp.Or(context.Cause(ctx), w.Conn.Conn().SetReadDeadline(until), w.keepAlive()); err != nil {
				return false, failed(err)
			}
		}
		at, data, err := w.next()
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
			idle = max(idle, w.sent)
		}
		now = time.Now()
	}
	if err := r.decoder.finish(ctx); err != nil {
		return false, err
	}
	if idle > r.position.lsn {
		r.position = logPosition{r.position.epoch, idle, 0}
	}
	if caughtUp = caughtUp && r.position.lsn >= w.target; caughtUp {
		r.reachedEnd, r.LastRunRows = true, 0
	}
	r.gained = r.gained || caughtUp || r.position != r.start
	if time.Now().After(w.nextCheck) {
		err = r.checkCatalog(ctx)
	}
	return caughtUp, err
}

func (r *reader) streamEnded(err error) error {
	return fmt.Errorf("the replication connection that streams the slot %s ended; the next run goes on from the checkpoint: %w", r.Slot, err)
}

// checkRelation checks the catalog at once if a Relation message shows that the last check is out of date.
func (r *reader) checkRelation(ctx context.Context, rel *relation, xid uint32) error {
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
	return r.checkCatalog(ctx)
}
