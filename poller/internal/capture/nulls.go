package capture

import "github.com/rowferry/rowferry/poller/internal/envelope"

// AdmitNulls keeps an event within its own schema: a change may be from before its column became
// NOT NULL. It reports whether it changed the definition, which must then be compiled again.
func AdmitNulls(d *envelope.Definition, c *envelope.Change) (changed bool) {
	rows := [][]envelope.Value{c.After, c.Before}
	if c.PartialBefore { // Its NULLs stand for values that the log leaves out.
		rows = rows[:1]
	}
	for _, row := range rows {
		for i := range row {
			if row[i].Kind == envelope.Null && !d.Columns[i].Nullable {
				d.Columns[i].Nullable, changed = true, true
			}
		}
	}
	return changed
}
