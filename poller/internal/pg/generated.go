package pg

import "slices"

// Unlogged lists the generated columns that a layout from the log lacks, and that can be read from the table by its key instead.
func (t Tracing) Unlogged() (columns []LayoutColumn, numbers []int) {
	if t.Current == nil || len(t.RowKey) == 0 || t.Current.PublishedColumns != nil {
		return nil, nil
	}
	for i, column := range t.Current.Columns {
		if now := &t.Current.Columns[i]; column.Readable && !column.Dropped && !t.Current.Publishes(now) && !slices.Contains(t.Traced, now) {
			columns, numbers = append(columns, LayoutColumn{Name: column.Name, ColumnType: column.ColumnType}), append(numbers, column.Number)
		}
	}
	return columns, numbers
}

// Extend traces such columns, which follow the logged ones.
func (t *Tracing) Extend(numbers []int) {
	for _, number := range numbers {
		t.Numbers, t.Traced = append(t.Numbers, []int{number}), append(t.Traced, t.Current.Live(number))
	}
}
