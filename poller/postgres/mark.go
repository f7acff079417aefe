package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
)

const commentSQL = `SELECT json_build_object('comment', obj_description(oid, 'pg_publication')) FROM pg_publication WHERE pubname = $1`

// slotAndMark is a slot and its publication's comment. A slot has no comment of its own, so
// that one has a line for each slot that reads the publication.
type slotAndMark struct {
	status
	Comment string
	name    string
	saved   *checkpoint
}

func (s *Source) readSlotAndMark(ctx context.Context, db *pg.Session, saved state.Checkpoint) (*slotAndMark, error) {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return nil, err
	}
	m, publication := &slotAndMark{name: s.settings.SlotName, saved: c}, s.settings.PublicationName
	if c.hasLog() {
		m.name, publication = c.Slot, c.Publication
	}
	if err := db.Read(ctx, m, pg.Query(serverSQL), pg.Query(slotSQL, m.name), pg.Query(commentSQL, publication)); err != nil {
		return nil, fmt.Errorf("measuring the replication slot: %w", err)
	}
	return m, nil
}

func (m *slotAndMark) linePrefix() string { return "rowferry slot=" + m.name + " " }

func (m *slotAndMark) owner() poller.Owner {
	o := poller.Owner{Exists: m.Slot != nil && m.checkSlot(m.name) == nil, Described: m.saved.describes(&m.status)}
	o.Elsewhere = m.saved.hasLog() && !o.Described
	for line := range strings.SplitSeq(m.Comment, "\n") {
		if text, found := strings.CutPrefix(line, m.linePrefix()); found {
			o.Mark = poller.ParseMark(text)
		}
	}
	return o
}

// Owner implements poller.Provisioner.
func (s *Source) Owner(ctx context.Context, saved state.Checkpoint) (poller.Owner, error) {
	m, err := s.readSlotAndMark(ctx, &s.main, saved)
	if err != nil && s.settings.AdminSource != s.settings.Source { // A teardown may outlive the poller's user.
		m, err = s.readSlotAndMark(ctx, &s.admin, saved)
	}
	if err != nil {
		return poller.Owner{}, err
	}
	return m.owner(), nil
}

// SetMark implements poller.Provisioner. The zero mark removes the slot's line.
func (s *Source) SetMark(ctx context.Context, mark poller.Mark) error {
	m, err := s.readSlotAndMark(ctx, &s.admin, state.Checkpoint{})
	if err != nil {
		return err
	}
	lines := slices.DeleteFunc(strings.Split(m.Comment, "\n"), func(line string) bool { return strings.HasPrefix(line, m.linePrefix()) })
	if mark != (poller.Mark{}) {
		lines = append(lines, m.linePrefix()+mark.String())
	}
	comment := strings.TrimPrefix(strings.Join(lines, "\n"), "\n")
	if comment == m.Comment {
		return nil
	}
	sql := fmt.Sprintf("COMMENT ON PUBLICATION %s IS E'%s'", pg.Identifier(s.settings.PublicationName), strings.NewReplacer(`\`, `\\`, `'`, `''`, "\n", `\n`).Replace(comment))
	err = s.alterPublication(ctx, []string{sql})
	if pg.HasState(err, pg.InsufficientPrivilege, pg.ReadOnlyTransaction) {
		return &poller.MarkDeniedError{SQL: sql}
	}
	return err
}

// unmark is for a publication that stays. A user who may not change its comment has left no mark in it.
func (s *Source) unmark(ctx context.Context) error {
	if err := s.SetMark(ctx, poller.Mark{}); !errors.As(err, new(*poller.MarkDeniedError)) {
		return err
	}
	return nil
}

// Measure implements poller.Inspector. A slot of the same name on another server is not this
// pipeline's, and must never make the guard drop it.
func (s *Source) Measure(ctx context.Context, saved state.Checkpoint) (poller.Backlog, error) {
	st, err := s.readSlotAndMark(ctx, &s.main, saved)
	if err != nil {
		return poller.Backlog{}, err
	}
	c, backlog := st.saved, poller.Backlog{Owner: st.owner()}
	if !backlog.Owner.Described || st.Standby && !c.OnStandby {
		return backlog, nil
	}
	backlog.Unread = max(int64(st.Flushed-c.position.lsn), 0)
	if slot := st.Slot; slot != nil && !slot.Lost && slot.Restart != 0 && c.Slot == s.settings.SlotName && st.checkSlot(c.Slot) == nil {
		if backlog.Retained = max(int64(st.Flushed-slot.Restart), 0); slot.Room != nil {
			backlog.Room = max(*slot.Room, 1)
		}
	}
	return backlog, nil
}
