package postgres

import (
	"context"
	"strconv"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// resolvePartition makes the changes of a partition those of its table, as publishing through the root would.
func (rs *relations) resolvePartition(ctx context.Context, r *relation, known partition) (*relation, error) {
	if r.asTable == nil || r.asTable.id != known.Table {
		i := capture.IndexOf(rs.tables, known.Table)
		if i < 0 {
			return nil, nil
		}
		if err := rs.load(ctx, &rs.side); err != nil {
			return nil, err
		}
		table := &relation{id: known.Table, Layout: r.Layout}
		if table.Name = rs.tables[i].TableName; rs.catalog.Table(known.Table) != nil {
			table.Layout, table.order = rs.catalog.Table(known.Table).LayoutOfPartition(r.Layout)
		}
		if err := rs.compile(ctx, table); err != nil {
			return nil, err
		}
		r.asTable = table
	}
	if known.Detached && !r.flagged {
		rs.flagDetached()
		return r.asTable, rs.completeTables(ctx)
	}
	return r.asTable, nil
}

// flagDetached is for a partition whose changes passed for its table's, though the log does not say when it left that.
func (rs *relations) flagDetached() {
	for _, r := range rs.known {
		if r.asTable != nil && !r.flagged && rs.Partitions[r.id].Detached {
			r.flagged = true
			rs.markIncomplete(r.asTable.id)
		}
	}
}

// reorder puts a partition's values in the order of its table's columns.
func (r *relation) reorder(row []envelope.Value) {
	r.reordered = append(r.reordered[:0], row...)
	for i := range row {
		row[i] = r.reordered[r.order[i]]
	}
}

// truncatesTable reports whether a truncation of these relations has every partition that a table had published by then.
func (d *decoder) truncatesTable(table *relation, ids []uint32) bool {
	truncated := map[string]bool{}
	for _, id := range ids {
		truncated[strconv.FormatUint(uint64(id), 10)] = true
	}
	for other, known := range d.Partitions {
		if known.Table == table.id && known.Gone == 0 && known.Since <= d.accepted.commit && !truncated[other] {
			return false
		}
	}
	return true
}

// hasPartitionLayout is pg.Table.HasLayout for one of the table's partitions.
func hasPartitionLayout(table *pg.Table, l pg.Layout) bool {
	l, _ = table.LayoutOfPartition(l)
	return table.HasLayout(l)
}
