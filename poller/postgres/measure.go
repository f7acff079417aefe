package postgres

import (
	"context"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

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
