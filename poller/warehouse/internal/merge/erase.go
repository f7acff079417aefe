package merge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// erasure is what one table must lose.
type erasure struct {
	// next is the table afterwards.
	next    *Target
	secrets []warehouse.Secret
	// stale names the notes of the shapes that show too much, and notes take their place.
	stale []string
	notes map[string]string
	// firstSeen is the last position at which one of those was first seen.
	firstSeen string
}

// erase removes what the table's noted shapes show and the rules hide, and reports whether there was any.
// The shapes go last, so whoever comes after a kill finds them, and does it all again.
func (c *Catalog) erase(ctx context.Context, t *Target, r *tableRules) (bool, error) {
	if !r.recorded {
		if r.exposes(t.layouts) {
			c.Warn(fmt.Sprintf("the warehouse keeps values of %s that the column rules here hide, because the state has no recorded settings to confirm those: check ROWFERRY_NAME and ROWFERRY_STATE, or run `rowferry setup`", t.Source))
		}
		return false, nil
	}
	e, err := c.plan(t, r)
	if e == nil || err != nil {
		return false, err
	}
	delete(c.tables, t.Name)
	if err := c.eraseValues(ctx, t, r, e); err != nil {
		return false, err
	}
	if err := c.forgetSweeps(ctx, t, t.sweepsBy(columnNames(e.secrets))); err != nil {
		return false, err
	}
	if err := c.engine.Note(ctx, t.Name, e.notes); err != nil {
		return false, err
	}
	c.Warn(fmt.Sprintf("the column rules of %s have changed, so the warehouse no longer has its former values of %q", t.Source, columnNames(e.secrets)))
	return true, c.engine.DeleteNotes(ctx, t.Name, e.stale)
}

func columnNames(secrets []warehouse.Secret) (names []string) {
	for _, s := range secrets {
		if s.Name != keyColumn && !slices.Contains(names, s.Name) {
			names = append(names, s.Name)
		}
	}
	return names
}

// plan returns nil if nothing is to be done.
func (c *Catalog) plan(t *Target, r *tableRules) (*erasure, error) {
	e := &erasure{notes: map[string]string{}, next: &Target{Source: t.Source, Notes: t.Notes, Table: warehouse.Table{Name: t.Name, Soft: t.Soft}}}
	actions := map[*Layout][]action{}
	for _, l := range t.layouts {
		if actions[l.Layout] = r.actions(l); actions[l.Layout] != nil {
			v, err := c.view(l.Layout, actions[l.Layout], e.notes)
			if err != nil {
				return nil, err
			}
			shape, _ := json.Marshal(v.Shape) // It has a fingerprint, so it has JSON.
			e.stale, e.firstSeen, l.Layout = append(e.stale, shapeNote+l.fingerprint), l.position, v.Layout
			if name := shapeNote + l.fingerprint; t.Notes[name] == "" && e.notes[name] == "" {
				e.notes[name] = l.position + " " + string(shape)
			}
		}
		e.next.layouts = append(e.next.layouts, l)
	}
	if e.stale == nil {
		return nil, nil
	}
	if err := c.build(e.next); err != nil {
		return nil, err
	}
	for i, column := range t.Columns[:t.width] {
		last := -1
		for n, l := range t.layouts {
			if at := t.sourceField(l.Layout, column.Name); at >= 0 && actions[l.Layout] != nil && actions[l.Layout][at] != kept {
				last = n
			}
		}
		if last < 0 {
			continue
		}
		s := warehouse.Secret{Column: column, Key: slices.Contains(t.Key, i), Drop: e.next.column(column.Name) < 0}
		if !s.Drop {
			// Rows may have been written under the present rules already, as by a release that erased nothing.
			s.Column, s.Allowed = e.next.Columns[e.next.column(column.Name)], r.allowed(t, column.Name, t.layouts[last+1:])
		}
		e.secrets = append(e.secrets, s)
	}
	if t.keyless || t.longKey && slices.ContainsFunc(e.secrets, func(s warehouse.Secret) bool { return slices.Contains(t.sourceKey, t.column(s.Name)) }) {
		// It is a hash of the values, and has no salt.
		e.secrets = append(e.secrets, warehouse.Secret{Column: warehouse.Column{Name: keyColumn}, Key: true})
	}
	return e, nil
}

// allowed describes the values that these layouts give a column, from the first of them on. It is nil if they give none.
func (t *tableRules) allowed(table *Target, column string, layouts []shapeVersion) (a *warehouse.Allowed) {
	var patterns []string
	for _, l := range layouts {
		at := table.sourceField(l.Layout, column)
		if at < 0 || l.fields[at].erased {
			continue
		}
		if a == nil {
			a = &warehouse.Allowed{Since: l.position}
		}
		switch f := &l.fields[at]; {
		case f.masked:
			patterns = append(patterns, `\*+`)
		case f.hashed:
			patterns = append(patterns, "[0-9a-f]"+t.digits(l, f))
		case f.length >= 0:
			a.Length = max(a.Length, f.length)
		default:
			a.Length = math.MaxInt32
		}
	}
	if patterns != nil {
		a.Pattern = "^(" + strings.Join(slices.Compact(patterns), "|") + ")$"
	}
	return a
}

// digits is the length of a field's hashes, as a regular expression's count.
func (t *tableRules) digits(l shapeVersion, f *field) string {
	treatment, _ := t.treatment(l, f)
	if treatment.Rule == nil || treatment.Rule.Kind != settings.Hash {
		return "+"
	}
	digits := 2 * treatment.Rule.Algorithm.Size()
	if f.length >= 0 {
		digits = min(digits, f.length)
	}
	return fmt.Sprintf("{%d}", digits)
}

// withHistory returns a table and its history, also one that is no longer kept up.
func (c *Catalog) withHistory(ctx context.Context, t *Target) ([]*warehouse.Table, error) {
	history := t.historyTable()
	if _, found, err := c.findHistory(ctx, history.Name); err != nil || !found {
		return []*warehouse.Table{&t.Table}, err
	}
	return []*warehouse.Table{&t.Table, history}, nil
}

func (c *Catalog) eraseValues(ctx context.Context, t *Target, r *tableRules, e *erasure) error {
	stores, err := c.withHistory(ctx, e.next)
	if err != nil {
		return err
	}
	through, lacking := "", ""
	for _, store := range stores {
		for _, s := range e.secrets {
			if s.Drop {
				continue
			}
			position, _, err := c.engine.Exposed(ctx, store, s)
			if err != nil {
				return err
			}
			if through = max(through, position); !store.Log {
				lacking = max(lacking, position, e.firstSeen)
			}
		}
	}
	// Without a lock, another process may have finished and written new rows. If it has not by now, those will lie above through.
	notes, err := c.engine.Notes(ctx, t.Name)
	if err != nil || e.stale != nil && !slices.ContainsFunc(e.stale, func(name string) bool { return notes[name] != "" }) {
		return err
	}
	c.snapshotAfterErasure(ctx, r, t, lacking)
	keyIsText := !slices.ContainsFunc(e.secrets, func(s warehouse.Secret) bool { return s.Key && s.Type != warehouse.Type{Kind: warehouse.Text} })
	for _, store := range stores {
		// A snapshot brings the live rows back under their new keys. The others may exist nowhere else.
		err := c.engine.Erase(ctx, store, warehouse.Erasure{Secrets: e.secrets, Through: through, KeepDeleted: keyIsText && store.Soft, KeepAll: store.Log || keyIsText && (!r.captured || t.Archives() || t.Notes[formerNote] != "")})
		if refusal, ok := errors.AsType[*warehouse.RefusedError](err); ok {
			return warehouse.Stopf("the hidden values of %q cannot be removed from %s (%s): remove the constraint that needs them, and apply again", columnNames(e.secrets), store.Name, refusal.Reason)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// snapshotAfterErasure sees to it that a snapshot follows the rows that lack values, the last of which is at position.
func (c *Catalog) snapshotAfterErasure(ctx context.Context, r *tableRules, t *Target, position string) {
	if position != "" && r.captured && c.RequestsSnapshots {
		c.EnsureSnapshot(ctx, t, strings.TrimSuffix(position, RepairMark)+RepairMark, fmt.Sprintf("%s has other column rules than its earlier events had", t.Source))
	}
}
