package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// Find implements poller.Provisioner.
func (s *Source) Find(ctx context.Context, epoch string) (*poller.Found, error) {
	st, err := s.inspectIdle(ctx, &s.main)
	if err != nil || st.Slot == nil {
		return nil, err
	}
	slot, publication := s.settings.SlotName, s.settings.PublicationName
	if st.Slot.Lost {
		return nil, &poller.GapError{Reason: fmt.Sprintf("the server has invalidated the replication slot %s", slot)}
	}
	if st.Publication == nil {
		return nil, fmt.Errorf("the replication slot %s exists, but the publication %s does not, and a slot cannot be read with a publication made after it: "+
			"set ROWFERRY_PUBLICATION_NAME to the slot's own, or drop the slot with SELECT pg_drop_replication_slot('%[1]s')", slot, publication)
	}
	c := s.begin(st, epoch)
	if err := c.reconcile(st, s.settings, func(string) {}); err != nil {
		return nil, err
	}
	return &poller.Found{Checkpoint: c.encode(), Ours: st.Publication.Ours}, nil
}

// DropLog implements poller.Provisioner.
func (s *Source) DropLog(ctx context.Context, _ bool) error {
	return dropSlotWhenIdle(ctx, &s.main, s.settings.SlotName)
}

func dropSlotWhenIdle(ctx context.Context, db *pg.Session, name string) error {
	busyCtx, cancel := context.WithTimeout(ctx, 2*idleTimeout)
	defer cancel()
	if err := awaitSlot(busyCtx, name, func() error { return db.Exec(ctx, dropSlot(name)) }); err != nil {
		return fmt.Errorf("dropping the replication slot %s: %w", name, err)
	}
	return nil
}

// Teardown implements poller.Provisioner.
func (s *Source) Teardown(ctx context.Context, out *poller.Output, saved state.Checkpoint, ownsLog bool) error {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return err
	}
	if !c.hasLog() {
		c.Slot, c.Publication = s.settings.SlotName, s.settings.PublicationName
	}
	holder := &s.admin
	if c.OnStandby {
		holder = &s.main
	}
	st, err := s.inspectNamed(ctx, holder, c.Slot, c.Publication)
	if err != nil {
		return err
	}
	if c.hasLog() && !c.describes(st) {
		out.Warn(fmt.Sprintf("the checkpoint belonged to another server or database. If that still exists, drop its slot %s, which keeps WAL for ever", c.Slot))
		return nil
	}
	if st.Standby && !c.OnStandby && c.hasLog() {
		return errStandby
	}
	ours := st.Publication != nil && st.Publication.Ours
	switch {
	case st.Slot == nil || st.checkSlot(c.Slot) != nil:
	case ownsLog || ours && !c.hasLog():
		err := dropSlotWhenIdle(ctx, holder, c.Slot)
		if pg.HasState(err, pg.InsufficientPrivilege) {
			err = dropSlotWhenIdle(ctx, &s.main, c.Slot)
		}
		if err != nil {
			return err
		}
	default:
		out.Warn(fmt.Sprintf("the replication slot %s stays, because setup did not make it. Unless something reads it, it will fill the database's disk: drop it with `rowferry teardown --drop-adopted`", c.Slot))
		if ours {
			return nil // The mark keeps a later teardown from taking the slot for setup's.
		}
		return s.unmark(ctx)
	}
	if ours {
		return s.dropPublication(ctx, c.Publication)
	}
	if st.Publication != nil {
		out.Warn("the publication stays, because setup did not make it, or another pipeline reads it. To remove it: DROP PUBLICATION IF EXISTS " + pg.Identifier(c.Publication))
	}
	return s.unmark(ctx)
}

// attempt is what the last Setup began to make.
type attempt struct {
	plan *plan
	slot bool
}

// refused reports whether the server answered that it made nothing. What bears that name may then be someone else's.
func refused(err error) bool { return errors.As(err, new(*pgconn.PgError)) }

// Undo implements poller.Provisioner.
func (s *Source) Undo(ctx context.Context) error {
	if s.attempt.slot {
		if err := dropSlotWhenIdle(ctx, &s.main, s.settings.SlotName); err != nil {
			return err
		}
	}
	// Tables that took the place of others stay, or the slot that was found would lose their changes.
	planned := s.attempt.plan
	if planned == nil || len(planned.removals) > 0 {
		return nil
	}
	if planned.Publication == nil {
		return s.dropPublication(ctx, planned.publication)
	}
	now, err := s.inspect(ctx, &s.admin)
	if err != nil || now.Publication == nil {
		return err
	}
	reverse := &plan{status: now, publication: planned.publication, removals: slices.DeleteFunc(slices.Clone(planned.additions), func(table *capture.Listed) bool {
		return now.ByID[table.ID] == nil || now.ByID[table.ID].Binding == ""
	})}
	for _, sql := range reverse.transactions(false) {
		if err := s.alterPublication(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}
