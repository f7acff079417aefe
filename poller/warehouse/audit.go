package warehouse

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"

	encoder "github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/shared/settings"
)

// auditNotes reports the tables and parked messages that apply has not yet erased hidden values from.
// It returns the tables that are still so, whose rows cannot be compared.
func (c *comparison) auditNotes(ctx context.Context) (pending []settings.TableName, _ error) {
	if !c.rules.HasRules() {
		return nil, nil
	}
	exposed, err := c.survey(ctx)
	if err != nil {
		return nil, err
	}
	for _, t := range exposed {
		if !c.Tables.Empty() && !c.Tables.Match(t.source) {
			continue
		}
		e, err := c.plan(t, c.rules.of(t.source, t.notes, t.layouts))
		if err == nil && c.Repair {
			err = c.eraseTable(ctx, t)
		} else {
			pending = append(pending, t.source)
		}
		if err != nil {
			return nil, err
		}
		c.report(Difference{Table: t.source.String(), Kind: "hidden", Columns: columnNames(e.secrets), Repaired: c.Repair})
	}
	if !c.Tables.Empty() {
		return pending, nil
	}
	found, err := c.reviewParked(ctx, c.Repair)
	if found && err == nil {
		c.report(Difference{Kind: "hidden_in_parked", Repaired: c.Repair})
	}
	return pending, err
}

// auditRows looks for values that no rule's result can be, also among the rows that are not compared: deleted ones, and the history.
func (c *comparison) auditRows(ctx context.Context) error {
	if !c.rules.HasRules() || !c.t.exists {
		return nil
	}
	stores, err := c.stores(ctx, c.t)
	if err != nil {
		return err
	}
	r, e := c.rules.of(c.t.source, c.t.notes, c.t.layouts), &erasure{next: c.t}
	for _, s := range c.secrets(r) {
		for _, store := range stores {
			_, found, err := c.engine.Exposed(ctx, store, s)
			if err != nil {
				return err
			} else if found {
				e.secrets = append(e.secrets, s)
				break
			}
		}
	}
	if e.secrets == nil {
		return nil
	}
	if c.Repair {
		if err := c.atomically(ctx, func() error { return c.eraseValues(ctx, c.t, r, e) }); err != nil {
			return err
		}
	}
	c.report(Difference{Table: c.t.source.String(), Kind: "hidden", Columns: columnNames(e.secrets), Repaired: c.Repair})
	return nil
}

// secrets lists the table's columns that have a rule, and those that it must not have.
func (c *comparison) secrets(r *tableRules) (secrets []Secret) {
	t, layouts := c.t, c.t.layouts
	if c.source.layout != nil {
		layouts = append(slices.Clone(layouts), sighting{c.source.layout, repairMark})
	}
	for i, column := range t.Columns[:t.width] {
		allowed := r.allowed(t, column.Name, layouts)
		if allowed != nil && allowed.Length == math.MaxInt32 {
			continue
		} else if allowed != nil {
			allowed.Since = ""
		}
		secrets = append(secrets, Secret{Column: column, Key: slices.Contains(t.Key, i), Allowed: allowed})
	}
	absent := map[string]bool{}
	for note := range t.notes {
		if name, ok := strings.CutPrefix(note, excludedNote); ok {
			absent[name] = true
		}
	}
	for _, qualified := range r.hidden[r.id] {
		if name, ok := strings.CutPrefix(qualified, encoder.Qualify(t.source, "")); ok {
			absent[name] = true
		}
	}
	for _, name := range slices.Sorted(maps.Keys(absent)) {
		if t.column(name) < 0 {
			secrets = append(secrets, Secret{Column: Column{Name: name}, Drop: true})
		}
	}
	return secrets
}
