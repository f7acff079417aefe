package envelope

import (
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// Outline gives the names by which settings match the table and its columns. It takes what the table was compiled from.
func (t *Table) Outline(d *Definition) poller.Table {
	table := poller.Table{Names: append([]settings.TableName{d.Name}, d.Aliases...)}
	if !t.router.picksTopic() {
		table.Topic = t.Topic
	}
	for _, c := range d.Columns {
		table.Columns = append(table.Columns, poller.Column{Name: c.Name, Number: c.Number, Qualified: d.names(&c)})
	}
	return table
}

// FirstHidden returns the first of these columns of a compiled table that a rule hides, or "".
func (e *Encoder) FirstHidden(t *Table, d *Definition, columns []string) string {
	hidden := t.Outline(d).Hidden(&e.settings.Format)
	if i := slices.IndexFunc(columns, func(name string) bool { return slices.Contains(hidden, name) }); i >= 0 {
		return columns[i]
	}
	return ""
}
