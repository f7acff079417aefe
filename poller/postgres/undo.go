package postgres

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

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
		return s.alterPublication(ctx, []string{"DROP PUBLICATION IF EXISTS " + pg.Identifier(planned.publication)})
	}
	now, err := s.inspect(ctx, &s.admin)
	if err != nil || now.Publication == nil {
		return err
	}
	reverse := &plan{status: now, publication: planned.publication, removals: slices.DeleteFunc(slices.Clone(planned.additions), func(table *capture.Listed) bool {
		return now.ByID[table.ID] == nil || now.ByID[table.ID].Binding == ""
	})}
	return s.alterPublication(ctx, reverse.statements(false))
}
