package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// plan is the difference between the publication and the settings.
type plan struct {
	*status
	saved       *checkpoint
	publication string
	version     int
	wanted      capture.Wanted
	catalog     *pg.Catalog
	// additions has the partitions of a table that is published by those. changed has that table instead.
	additions, removals, changed []*capture.Listed
}

// draftPlan makes a plan without judging it.
func (s *Source) draftPlan(ctx context.Context, db *pg.Session, saved state.Checkpoint) (*plan, error) {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return nil, err
	}
	st, err := s.inspect(ctx, db)
	if err != nil {
		return nil, err
	}
	p := &plan{status: st, saved: c, publication: s.settings.PublicationName, version: db.Version}
	if p.wanted, err = st.want(s.settings, c.tables, nil); err != nil {
		return nil, err
	}
	if p.catalog, err = pg.LoadCatalog(ctx, db, p.publication, capture.IDs(p.wanted.Tables)); err != nil {
		return nil, err
	}
	needed := map[string]bool{}
	for _, table := range p.wanted.Tables {
		additions := len(p.additions)
		for _, member := range p.members(table) {
			if needed[member.ID] = true; !member.Published && (member == table || member.Binding == "") {
				p.additions = append(p.additions, member)
			}
		}
		if len(p.additions) > additions || !table.Published && !st.publishedByPartition(table) {
			p.changed = append(p.changed, table)
		}
	}
	for i, table := range st.Tables {
		if table.Binding != "" && st.Publication.Ours && !needed[table.ID] {
			p.removals = append(p.removals, &st.Tables[i])
		}
	}
	return p, nil
}

// members lists what the publication needs for a table. A partition waits until it has a replica identity.
func (p *plan) members(table *capture.Listed) []*capture.Listed {
	described := p.catalog.Table(table.ID)
	if described == nil || !p.needsByPartition(table) {
		return []*capture.Listed{table}
	}
	return slices.DeleteFunc(p.leaves(table.ID), func(leaf *capture.Listed) bool {
		return !leaf.Published && slices.Contains(described.UnidentifiedIDs, leaf.ID)
	})
}

// plan fails on a table that cannot be published, or that publishing would break.
func (s *Source) plan(ctx context.Context, saved state.Checkpoint) (*plan, error) {
	p, err := s.draftPlan(ctx, &s.admin, saved)
	if err == nil {
		err = p.CheckNames(p.wanted, p.Database)
	}
	if err != nil {
		return nil, err
	}
	var problems []error
	for _, table := range p.changed {
		problems = append(problems, p.checkAddition(table))
	}
	if p.Publication != nil && !p.Publication.Complete {
		problems = append(problems, fmt.Errorf("the publication %s leaves out inserts, updates or deletes: run ALTER PUBLICATION %s SET (publish = 'insert, update, delete, truncate')", p.publication, pg.Identifier(p.publication)))
	}
	return p, errors.Join(problems...)
}

func (p *plan) checkAddition(added *capture.Listed) error {
	table := p.catalog.Table(added.ID)
	if table == nil {
		return fmt.Errorf("the table %s was dropped during setup: run it again", added)
	}
	unpublishedIdentity := slices.ContainsFunc(table.IdentityColumns(), func(number int) bool {
		column := &table.Columns[number-1]
		return !column.Dropped && !table.Publishes(column)
	})
	switch {
	case table.Unlogged:
		return fmt.Errorf("the table %s is unlogged, so its changes are in no log: run ALTER TABLE %s SET LOGGED, or put it in ROWFERRY_TABLES_EXCLUDE", added, pg.TableIdentifier(added.TableName))
	case len(table.Unidentified) > 0 && !added.Published && !p.publishedByPartition(added):
		return errors.New(table.IdentityProblem(table.Unidentified))
	case unpublishedIdentity && (p.version >= 18 || table.Identity[0] != pg.IdentityFull):
		return fmt.Errorf("the replica identity of %s has a generated column, which the log leaves out: give it one without, by ALTER TABLE %s REPLICA IDENTITY USING INDEX", added, pg.TableIdentifier(added.TableName))
	case table.Partitioned && p.Publication != nil && !p.Publication.ViaRoot:
		return fmt.Errorf("the table %s is partitioned, and the publication names its partitions instead: list those in ROWFERRY_TABLES, or run ALTER PUBLICATION %s SET (publish_via_partition_root = true)", added, pg.Identifier(p.publication))
	}
	return nil
}

// Check implements poller.Provisioner.
func (s *Source) Check(ctx context.Context, out *poller.Output, saved state.Checkpoint, fits func(tables int) error) ([]poller.Table, error) {
	c, err := parseCheckpoint(saved)
	if err != nil {
		return nil, err
	}
	if c.hasLog() {
		if err := s.checkContinuity(ctx, *c); err != nil {
			return nil, err
		}
	}
	p, err := s.plan(ctx, saved)
	if err == nil {
		err = fits(len(p.wanted.Tables))
	}
	if err != nil {
		return nil, err
	}
	polled, err := s.inspect(ctx, &s.main)
	if err == nil && polled.Standby {
		p.Slot = polled.Slot
	}
	// A user who cannot even connect is best told what it lacks.
	if err := cmp.Or(p.checkSlot(s.settings.SlotName), s.checkReadiness(ctx, p, out.Warn), err); err != nil {
		return nil, err
	}
	if p.Standby && len(p.transactions(true)) > 0 {
		return nil, errors.New("a publication cannot be changed on a standby: set ROWFERRY_ADMIN_SOURCE to the primary")
	}
	if polled.Identity != p.Identity {
		return nil, capture.ErrTwoDatabases
	}
	tables, err := s.checkEvents(ctx, p, c, out)
	if err != nil {
		return nil, err
	}
	if !c.hasLog() && (p.Slot == nil || p.Slot.Lost || saved.Source != nil) {
		if err := pg.AwaitPrepared(ctx, &s.admin, "making the replication slot", "true"); err != nil {
			return nil, err
		}
	}
	return tables, s.tryPublication(ctx, p)
}

// checkContinuity keeps setup from papering over a gap.
func (s *Source) checkContinuity(ctx context.Context, c checkpoint) error {
	st, err := s.inspect(ctx, &s.main)
	if err != nil {
		return err
	}
	if _, err := s.follow(ctx, &c, st); err != nil {
		return err
	}
	if err := c.checkLog(st, s.settings); err != nil {
		return err
	}
	return c.reconcile(st, s.settings, func(string) {})
}

// checkEvents gives c the wanted tables, and fails on a setting that cannot be applied to them.
func (s *Source) checkEvents(ctx context.Context, p *plan, c *checkpoint, out *poller.Output) ([]poller.Table, error) {
	c.tables = p.captured(c.tables)
	for _, table := range p.catalog.Tables {
		table.Warn(out.Warn, p.publishes)
	}
	for _, table := range p.wanted.Tables {
		if p.needsByPartition(table) {
			out.Warn(fmt.Sprintf("%s has no primary key for new partitions to inherit, so each is published by itself: give it a replica identity, and run setup", table))
		}
	}
	p.WarnOfExcludedPartitions(s.settings, p.wanted, out.Warn)
	return c.captured().CheckEvents(ctx, s.settings, p.catalog, p.Database, out)
}
