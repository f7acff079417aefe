package pg

import (
	"reflect"
	"slices"

	"github.com/rowferry/rowferry/shared/settings"
)

// HasLayout reports whether a Relation message would say this of the table now.
func (t *Table) HasLayout(l Layout) bool { return reflect.DeepEqual(t.layout(), l) }

// LayoutOfPartition gives a partition's layout the table's name, replica identity and order of columns.
// A column whose name the table no longer has keeps its place. order holds where each was, unless none moved.
func (t *Table) LayoutOfPartition(partition Layout) (l Layout, order []int) {
	numbers := map[string]int{}
	for _, column := range t.Columns {
		numbers[column.Name] = column.Number
	}
	var places []int
	for place, column := range partition.Columns {
		if order = append(order, place); numbers[column.Name] != 0 {
			places = append(places, place)
		}
	}
	sorted := slices.SortedFunc(slices.Values(places), func(a, b int) int { return numbers[partition.Columns[a].Name] - numbers[partition.Columns[b].Name] })
	for i := range places {
		order[places[i]] = sorted[i]
	}
	l, identity := Layout{Name: t.TableName, Identity: t.Identity[0]}, t.IdentityColumns()
	for _, place := range order {
		column := partition.Columns[place]
		if number := numbers[column.Name]; number != 0 || l.Identity != identityIndex {
			column.Identity = l.Identity == IdentityFull || slices.Contains(identity, number)
		}
		l.Columns = append(l.Columns, column)
	}
	if slices.IsSorted(order) {
		return l, nil
	}
	return l, order
}

// Layout is a table as a Relation message describes it: as it was at the time of the change.
type Layout struct {
	Name     settings.TableName
	Identity byte
	Columns  []LayoutColumn
}

// LayoutColumn is one column of a Layout.
type LayoutColumn struct {
	Name string
	ColumnType
	Identity bool
}
