package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/shared/retry"
)

// restartLag is how much WAL a slot may hold behind its own position before it is worth
// advancing to the same place again. Its restart point moves one step behind.
const restartLag = 4 << 20

// While a replication stream is open, an advance that mostly reads old WAL again takes at most one part in advanceShare of the time.
const advanceShare = 500

// alignSlot brings the slot up to the reader's position. It may be behind: after a kill,
// after a crash of the server, and after every peek.
func (r *reader) alignSlot(ctx context.Context) error {
	if r.position != r.start {
		if _, err := r.checkpoints.Commit(ctx); err != nil {
			return err
		}
	}
	return r.advance(ctx, r.position.lsn)
}

// copySlot makes a temporary copy on db, and returns its position. The server ends that session, and so
// drops the copy, if the client freezes or vanishes. Settings that a version lacks are left out.
func copySlot(ctx context.Context, db *pg.Session, source, name string) (pg.LSN, error) {
	var copied struct{ Confirmed pg.LSN }
	err := db.Read(ctx, &copied,
		pg.Query(`SELECT json_object_agg(name, set_config(name, $1, false)) FROM (VALUES ('idle_session_timeout'), ('tcp_user_timeout')) wanted (name)
			WHERE current_setting(name, true) IS NOT NULL`, pg.Milliseconds(min(pg.TimeLeft(ctx)+30*time.Second, 24*time.Hour))),
		pg.Query(`SELECT json_build_object('confirmed', lsn) FROM pg_copy_logical_replication_slot($1, $2, true)`, source, name))
	return copied.Confirmed, err
}

// prepare makes sure that the next call on the main connection starts at the reader's position.
func (r *reader) prepare(ctx context.Context) error {
	if r.copied {
		return nil
	}
	if err := r.alignSlot(ctx); err != nil || r.peeking {
		return err
	}
	r.copyName = r.newCopyName()
	confirmed, err := copySlot(ctx, &r.main, r.Slot, r.copyName)
	switch {
	case pg.HasState(err, pg.TooManySlots, pg.InsufficientPrivilege, pg.NotSupported):
		r.peeking, r.copyName = true, ""
		return nil
	case err != nil:
		return fmt.Errorf("copying the replication slot %s: %w", r.Slot, err)
	case confirmed > r.position.lsn:
		return slotAhead(r.Slot, confirmed, r.position.lsn)
	}
	r.copied = true
	return nil
}

func (r *reader) newCopyName() string {
	return fmt.Sprintf("%.50s_%s", r.Slot, strings.ToLower(rand.Text()[:12]))
}

// A new connection may lead to a new primary, on whose timeline the same place means something else.
const advanceSQL = `SELECT pg_replication_slot_advance($1, $2)
WHERE CASE WHEN pg_is_in_recovery() THEN $4::bool ELSE left(pg_walfile_name(pg_current_wal_flush_lsn()), 8) = $3 END`

// advance lets the server discard the WAL below a place that the saved checkpoint covers.
func (r *reader) advance(ctx context.Context, to pg.LSN) error {
	if r.status == nil || to < r.released || to == r.released && !r.lagging {
		return nil
	}
	// Advancing reads the WAL again too, which behind a long transaction is a lot.
	began := time.Now()
	if r.stream != nil && began.Before(r.nextAdvance) && r.released-r.status.Slot.Restart > to-r.released {
		return nil
	}
	defer func() { r.nextAdvance = time.Now().Add(advanceShare * time.Since(began)) }()
	err := r.whileBusy(ctx, func() error {
		return r.main.Exec(ctx, pg.Query(watchClient), pg.Query(advanceSQL, r.Slot, to.String(), r.Server.Timeline, strconv.FormatBool(r.OnStandby)))
	})
	if err != nil {
		return fmt.Errorf("advancing the replication slot %s: %w", r.Slot, err)
	}
	r.released, r.lagging = to, false
	return nil
}

// whileBusy waits out a slot that a killed run's backend still holds.
func (r *reader) whileBusy(ctx context.Context, use func() error) error {
	return awaitSlot(ctx, r.Slot, func() error {
		err := use()
		r.copied = r.copied && err == nil
		return err
	})
}

func awaitSlot(ctx context.Context, slot string, use func() error) error {
	for attempt := 0; ; attempt++ {
		err := use()
		if !pg.HasState(err, pg.ObjectInUse) {
			return err
		}
		if retry.Pause(ctx, min(attempt, 3)) != nil {
			return fmt.Errorf("the replication slot %s stayed in use: stop whatever else reads it (%w)", slot, err)
		}
	}
}

// dropCopy returns once the copy is gone, since it holds WAL for as long as it exists.
func (r *reader) dropCopy(ctx context.Context) {
	r.awaitGone(ctx, r.copyName)
	r.copyName, r.copied = "", false
}

func (r *reader) awaitGone(ctx context.Context, copyName string) {
	if copyName == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pg.CloseTimeout)
	defer cancel()
	// If the connection was lost, its backend is still ending, and drops the copy itself.
	_ = awaitSlot(ctx, copyName, func() error { return r.main.Exec(ctx, dropTemporary(copyName)) })
}

func dropSlot(name string) pg.Statement {
	return pg.Query(`SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database()`, name)
}

// dropTemporary need not check the database, since a copy's name is random.
func dropTemporary(name string) pg.Statement {
	return pg.Query(`SELECT pg_drop_replication_slot(slot_name) FROM pg_get_replication_slots() WHERE slot_name = $1`, name)
}
