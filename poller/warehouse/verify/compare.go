package verify

import (
	"context"
	"errors"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
)

const (
	// A key's range is the first bits of its hash, since source, warehouse and Go may each sort text in another way.
	rangeBits = 20
	// narrowBytes bounds the rows that are compared one by one at a time. Each costs rowBytes besides its values.
	narrowBytes, rowBytes = 96 << 20, 256
)

var errFilled = errors.New("the table was empty, and no longer is")

// comparison is of one table.
type comparison struct {
	*Verifier
	*merge.Catalog
	source *sourceTable
	result *Verified

	t *merge.Target
	// compared holds the indexes of the columns that both sides have.
	compared []int
}

// digest is what is compared of a row.
type digest struct {
	identity []byte
	columns  []uint64
	scratch  []byte
	size     int
}

func (c *comparison) digest(d *digest, row [][]byte) (keyRange, sum uint64) {
	d.identity, d.columns, d.size = c.t.AppendIdentity(d.identity[:0], row), d.columns[:0], rowBytes
	sum = xxhash.Sum64(d.identity)
	// Unmixed, the key's hash would cancel that of the same value as a column, and leave nothing of the row.
	keyRange, sum = sum>>(64-rangeBits), mix(sum)
	for _, i := range c.compared {
		d.scratch = merge.AppendField(d.scratch[:0], &c.t.Columns[i], row[i])
		d.columns, d.size = append(d.columns, xxhash.Sum64(d.scratch)), d.size+16
		if sum = mix(sum ^ d.columns[len(d.columns)-1]); c.Repair {
			d.size += len(row[i]) + merge.SliceBytes
		}
	}
	return keyRange, sum
}

// mix keeps a value that moves to another row or column from leaving the sum as it was.
func mix(sum uint64) uint64 {
	sum *= 0x9e3779b97f4a7c15
	return sum ^ sum>>29
}

func (c *comparison) run(ctx context.Context) error {
	if err := c.describe(ctx); err != nil || len(c.t.Columns) == 0 {
		return err
	}
	if hidden, err := c.AuditRows(ctx, c.t, c.source.layout, c.Repair); err != nil {
		return err
	} else if hidden != nil {
		c.report(Difference{Table: c.t.Source.String(), Kind: "hidden", Columns: hidden, Repaired: c.Repair})
	}
	sums, sizes, err := c.checksums(ctx)
	if err != nil {
		return err
	}
	ranges, size := map[uint64]bool{}, 0
	for i, sum := range sums {
		if sum != 0 {
			ranges[uint64(i)], size = true, size+int(sizes[i])
		}
		if size > narrowBytes || i == len(sums)-1 && len(ranges) > 0 {
			if err := c.narrow(ctx, ranges); err != nil {
				return err
			}
			ranges, size = map[uint64]bool{}, 0
		}
	}
	return nil
}

// describe finds the columns to compare. If the warehouse lacks some, that is a difference of its own.
func (c *comparison) describe(ctx context.Context) (err error) {
	if err := c.source.probe(ctx); err != nil {
		return err
	}
	l := c.source.layout
	if l == nil {
		c.t, err = c.Read(ctx, c.source.job.Table.TableName)
		return err
	}
	var missing []string
	if c.t, missing, err = c.ReadFor(ctx, l); err != nil {
		return err
	}
	if missing != nil {
		if c.Repair {
			if err := c.evolve(ctx); err != nil {
				return err
			}
		}
		c.report(Difference{Table: c.t.Source.String(), Kind: "missing_columns", Columns: missing, Repaired: c.Repair})
	}
	c.compared = c.Comparable(c.t, l)
	return nil
}

func (c *comparison) report(d Difference) {
	if c.result.Differences++; d.Repaired {
		c.result.Repaired++
	}
	c.Report(d)
}

// checksums returns, for each key range, the source's less the warehouse's, and about what its rows take.
func (c *comparison) checksums(ctx context.Context) (sums []uint64, sizes []uint32, err error) {
	sums, sizes = make([]uint64, 1<<rangeBits), make([]uint32, 1<<rangeBits)
	var d digest
	if err := c.scanSource(ctx, nil, func(_ int, _, row [][]byte) {
		at, sum := c.digest(&d, row)
		sums[at], sizes[at], c.result.Rows = sums[at]+sum, sizes[at]+uint32(d.size), c.result.Rows+1
	}); err != nil {
		return nil, nil, err
	}
	err = c.scanWarehouse(ctx, warehouse.Query{}, func(row *warehouse.Row) {
		if !row.Deleted {
			at, sum := c.digest(&d, row.Values)
			sums[at], sizes[at] = sums[at]-sum, sizes[at]+rowBytes
		}
	})
	return sums, sizes, err
}

// scanSource reads all, or these chunks of the last reading. It gives a row as the layout and as the table has it.
func (c *comparison) scanSource(ctx context.Context, chunks []int, visit func(chunk int, values, row [][]byte)) error {
	if c.compared == nil {
		if err := c.source.probe(ctx); err != nil || c.source.layout == nil {
			return err
		}
		return errFilled
	}
	project := func(chunk int, values [][]byte) { visit(chunk, values, c.t.Project(c.source.layout, values)) }
	if chunks == nil {
		return c.source.scan(ctx, project)
	}
	return c.source.rescan(ctx, slices.Compact(slices.Sorted(slices.Values(chunks))), project)
}

func (c *comparison) scanWarehouse(ctx context.Context, query warehouse.Query, visit func(*warehouse.Row)) (err error) {
	if !c.t.Exists {
		if c.t.Exists, _, err = c.Engine.Look(ctx, c.t.Name); err != nil || !c.t.Exists {
			return err
		}
	}
	return c.Engine.Select(ctx, &c.t.Table, query, func(row *warehouse.Row) error {
		visit(row)
		return nil
	})
}
