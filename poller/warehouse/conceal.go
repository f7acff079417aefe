package warehouse

import (
	"context"
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/events"
)

// conceal returns changes less what the rules have come to hide since they were published. It first
// erases the same from the table, and then reports that the table must be read again.
func (c *catalog) conceal(ctx context.Context, t *table, changes []change) (_ []change, reread bool, _ error) {
	highest := map[*layout]string{}
	for i := range changes {
		if ch := &changes[i]; ch.position >= t.notes[startNote] {
			highest[ch.layout] = max(highest[ch.layout], ch.position)
		}
	}
	var arrived []sighting
	for l, position := range highest {
		arrived = append(arrived, sighting{l, position})
	}
	r := c.rules.of(t.source, t.notes, slices.Concat(t.layouts, arrived))
	reread, err := c.erase(ctx, t, r)
	if err != nil {
		return nil, false, err
	}
	notes, views, lacking := c.identify(t, changes), map[*layout]view{}, ""
	for _, l := range arrived {
		fates := r.fates(l)
		if fates == nil || !r.recorded && (r.exposes(t.layouts) || !t.hasLost(l.layout, fates)) {
			continue
		}
		if views[l.layout], err = c.view(l.layout, fates, notes); err != nil {
			return nil, false, err
		}
		if slices.ContainsFunc(fates, func(f fate) bool { return f == erased || f == erasedAsText }) {
			lacking = max(lacking, l.position)
		}
	}
	for name, value := range notes {
		if err := c.note(ctx, t, name, value); err != nil {
			return nil, false, err
		}
	}
	if len(views) == 0 {
		return changes, reread, nil
	}
	c.refillErased(ctx, r, t, lacking)
	changes = slices.Clone(changes)
	for i := range changes {
		if v, ok := views[changes[i].layout]; ok {
			v.show(&changes[i])
		}
	}
	return changes, reread, nil
}

// hasLost reports whether the table's notes show that all these values were erased before, under recorded rules.
func (t *table) hasLost(l *layout, fates []fate) bool {
	for i, f := range l.fields {
		wasErased := t.column(f.Name) >= 0 && t.Columns[t.column(f.Name)].Erased
		if fates[i] != kept && !wasErased && (t.column(f.Name) >= 0 || t.notes[excludedNote+f.Name] == "") {
			return false
		}
	}
	return true
}

// identify returns the note of which of the source's tables this is, if that is news. Another becomes it with its snapshot.
func (c *catalog) identify(t *table, changes []change) map[string]string {
	id, noted := c.rules.ids[t.source], t.notes[idNote]
	at := slices.IndexFunc(changes, func(ch change) bool { return noted == "" || ch.op == events.OpRead })
	if id == "" || at < 0 || noted != "" && c.rules.of(t.source, t.notes, nil).id == id {
		return map[string]string{}
	}
	return map[string]string{idNote: changes[at].position + " " + id}
}

// view is a layout less what is hidden.
type view struct {
	*layout
	// from holds the place of each field in the original, or -1 if it is erased.
	from []int
}

// view adds to notes the columns that it drops.
func (c *catalog) view(l *layout, fates []fate, notes map[string]string) (v view, err error) {
	for i, fate := range fates {
		switch f := &l.fields[i]; fate {
		case kept:
			v.from = append(v.from, i)
		case dropped:
			notes[excludedNote+f.Name] = strconv.Itoa(f.Number)
		default:
			v.from = append(v.from, -1)
		}
	}
	shape := l.without(fates)
	if v.layout = c.views[shape.Fingerprint()]; v.layout == nil {
		if v.layout, err = newLayout(shape, c.settings, c.engine); err == nil {
			c.views[v.fingerprint] = v.layout
		}
	}
	return v, err
}

func (v view) show(ch *change) {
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
	ch.layout, ch.values, ch.other, ch.unavailable = v.layout, row(ch.values), row(ch.other), unavailable
}

// lacksKey reports whether what tells its rows apart is erased.
func (l *layout) lacksKey() bool {
	return slices.ContainsFunc(l.fields, func(f field) bool { return f.erased && (f.key || len(l.Key) == 0) })
}
