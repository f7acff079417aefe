package envelope

import (
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// outline gives the names by which settings match the table and its columns.
func (t *Table) outline(d *Definition) poller.Table {
	table := poller.Table{Names: append([]settings.TableName{d.Name}, d.Aliases...)}
	if !t.Routed() {
		table.Topic = t.Topic
	}
	for _, c := range d.Columns {
		table.Columns = append(table.Columns, poller.Column{Name: c.Name, Number: c.Number, Qualified: append([]string{Qualify(d.Name, c.Name)}, c.Aliases...)})
	}
	return table
}
