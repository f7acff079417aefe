package merge

import (
	"context"
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/events"
)

// conceal returns changes less what the rules have come to hide since they were published. It first
// erases the same from the table, and then reports that the table must be read again.
func (c *Catalog) conceal(ctx context.Context, t *Target, changes []Change) (_ []Change, reread bool, _ error) {
	highest := map[*Layout]string{}
	for i := range changes {
		if ch := &changes[i]; ch.Position >= t.Notes[StartNote] {
			highest[ch.Layout] = max(highest[ch.Layout], ch.Position)
		}
	}
	var arrived []shapeVersion
	for l, position := range highest {
		arrived = append(arrived, shapeVersion{l, position})
	}
	r := c.rules.of(t.Source, t.Notes, slices.Concat(t.layouts, arrived))
	reread, err := c.erase(ctx, t, r)
	if err != nil {
		return nil, false, err
	}
	notes, views, lacking := c.identify(t, changes), map[*Layout]view{}, ""
	for _, l := range arrived {
		actions := r.actions(l)
		if actions == nil || !r.recorded && (r.exposes(t.layouts) || !t.hasLost(l.Layout, actions)) {
			continue
		}
		if views[l.Layout], err = c.view(l.Layout, actions, notes); err != nil {
			return nil, false, err
		}
		if slices.ContainsFunc(actions, func(f action) bool { return f == erased || f == erasedAsText }) {
			lacking = max(lacking, l.position)
		}
	}
	for name, value := range notes {
		if err := c.Note(ctx, t, name, value); err != nil {
			return nil, false, err
		}
	}
	if len(views) == 0 {
		return changes, reread, nil
	}
	c.snapshotAfterErasure(ctx, r, t, lacking)
	changes = slices.Clone(changes)
	for i := range changes {
		if v, ok := views[changes[i].Layout]; ok {
			v.show(&changes[i])
		}
	}
	return changes, reread, nil
}

// hasLost reports whether the table's notes show that all these values were erased before, under recorded rules.
func (t *Target) hasLost(l *Layout, actions []action) bool {
	for i, f := range l.fields {
		wasErased := t.column(f.Name) >= 0 && t.Columns[t.column(f.Name)].Erased
		if actions[i] != kept && !wasErased && (t.column(f.Name) >= 0 || t.Notes[excludedNote+f.Name] == "") {
			return false
		}
	}
	return true
}

// identify returns the note of which of the source's tables this is, if that is news. Another becomes it with its snapshot.
func (c *Catalog) identify(t *Target, changes []Change) map[string]string {
	id, noted := c.rules.ids[t.Source], t.Notes[idNote]
	at := slices.IndexFunc(changes, func(ch Change) bool { return noted == "" || ch.Op == events.OpRead })
	if id == "" || at < 0 || noted != "" && c.rules.of(t.Source, t.Notes, nil).id == id {
		return map[string]string{}
	}
	return map[string]string{idNote: changes[at].Position + " " + id}
}

// view is a layout less what is hidden.
type view struct {
	*Layout
	// from holds the place of each field in the original, or -1 if it is erased.
	from []int
}

// view adds to notes the columns that it drops.
func (c *Catalog) view(l *Layout, actions []action, notes map[string]string) (v view, err error) {
	for i, action := range actions {
		switch f := &l.fields[i]; action {
		case kept:
			v.from = append(v.from, i)
		case dropped:
			notes[excludedNote+f.Name] = strconv.Itoa(f.Number)
		default:
			v.from = append(v.from, -1)
		}
	}
	shape := l.without(actions)
	if v.Layout = c.views[shape.Fingerprint()]; v.Layout == nil {
		if v.Layout, err = newLayout(shape, c.settings, c.engine); err == nil {
			c.views[v.fingerprint] = v.Layout
		}
	}
	return v, err
}

func (v view) show(ch *Change) {
	row := func(original [][]byte) (row [][]byte) {
		if original != nil {
			row = make([][]byte, len(v.from))
		}
		for i := range row {
			if at := v.from[i]; at >= 0 {
				row[i] = original[at]
			}
		}
		return row
	}
	var unavailable []int
	for _, at := range ch.unavailable {
		if i := slices.Index(v.from, at); i >= 0 {
			unavailable = append(unavailable, i)
		}
	}
	ch.Layout, ch.Values, ch.other, ch.unavailable = v.Layout, row(ch.Values), row(ch.other), unavailable
}

// lacksKey reports whether what tells its rows apart is erased.
func (l *Layout) lacksKey() bool {
	return slices.ContainsFunc(l.fields, func(f field) bool { return f.erased && (f.key || len(l.Key) == 0) })
}
