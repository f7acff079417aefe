package sqlserver

import (
	"context"
	"fmt"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
)

// Find implements poller.Provisioner. The server keeps no reader's position.
func (s *Source) Find(context.Context, string) (*poller.Found, error) { return nil, nil }

// DropLog implements poller.Provisioner. Change tables need no renewing, and others may read them.
func (s *Source) DropLog(context.Context, bool) error { return nil }

// Teardown implements poller.Provisioner. An instance's name says whether this pipeline made it.
func (s *Source) Teardown(ctx context.Context, out *poller.Output, saved state.Checkpoint, _ bool) error {
	c, st, err := s.admin.load(ctx, saved)
	if err != nil {
		return err
	}
	if c.elsewhere(st) {
		out.Warn(fmt.Sprintf("the checkpoint belonged to the database %s of another server or name, so no capture instance is disabled. Run teardown again wherever they are left over", c.Database))
		return nil
	}
	var left []string
	for _, table := range st.tables {
		for _, in := range table.instances {
			if !owns(s.settings, table, in) {
				if c.table(table.id) != nil {
					left = append(left, in.name)
				}
			} else if err := s.administer(ctx, disableTable(table, in)); err != nil {
				return err
			}
		}
	}
	if len(left) > 0 {
		out.Warn("these capture instances stay, because this pipeline did not make them: " + wording.ListSome(left))
	}
	return nil
}

// elsewhere is false on another server that has the pipeline's last commit, as one has after a failover.
func (c *checkpoint) elsewhere(st *status) bool {
	hasAnchor := c.Anchor.LSN.known() && st.anchored.anchor == c.Anchor
	return c.hasLog() && (st.database != c.Database || c.Server != "" && st.name != c.Server && !hasAnchor)
}

// Owner implements poller.Provisioner. Reading a change table takes nothing from its other readers.
func (s *Source) Owner(ctx context.Context, saved state.Checkpoint) (poller.Owner, error) {
	c, err := parseCheckpoint(saved)
	if err != nil || !c.hasLog() {
		return poller.Owner{}, err
	}
	st, err := s.admin.inspect(ctx, statusQuery{anchor: c.Anchor.LSN})
	if err != nil {
		return poller.Owner{}, err
	}
	return poller.Owner{Elsewhere: c.elsewhere(st)}, nil
}

// SetMark implements poller.Provisioner. It leaves none, since no run resumes here without a state.
func (s *Source) SetMark(context.Context, poller.Mark) error { return nil }
