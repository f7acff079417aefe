package postgres

import (
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

func (c *checkpoint) captured() pg.Captured {
	return pg.Captured{Tables: c.tables, Hidden: c.Hidden}
}

// checkRules fails if a column rule matches nothing, and remembers which columns the rules hide.
func (c *checkpoint) checkRules(cat *pg.Catalog, encoder *envelope.Encoder) error {
	hidden, err := c.captured().CheckRules(cat, encoder)
	if err == nil {
		c.Hidden = hidden
	}
	return err
}

// rememberHidden notes the columns that a rule hides under their names in the log, which
// the catalog may never have shown. It reports whether there was a new one.
func (c *checkpoint) rememberHidden(r *relation, encoder *envelope.Encoder) (changed bool) {
	for i, column := range r.definition.Columns {
		if r.Traced[i] == nil {
			continue
		}
		number := r.Traced[i].Number
		known := c.Hidden[r.id][number]
		if name := encoder.Strictest(append([]string{known, envelope.Qualify(r.Name, column.Name)}, column.Aliases...)...); name != known {
			capture.Hide(c.Hidden, r.id, number, name)
			changed = true
		}
	}
	return changed
}
