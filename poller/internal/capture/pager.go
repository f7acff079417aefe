package capture

import (
	"context"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// Texts copies the values of a row.
func Texts(values [][]byte) []string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i] = string(value)
	}
	return all
}

// Pager reads a key range in chunks, with a driver's queries. A snapshot.Table embeds it.
type Pager struct {
	// Scan publishes a range's rows in the order of their keys, and shows each key to published.
	// It stops after limit rows, unless the range is one that Boundary has ended.
	Scan func(ctx context.Context, r state.Range, limit int, published func(key [][]byte)) error
	// Boundary finds the key about n rows into a range, or nil if the range ends first. It is set where a
	// limit would not keep a query short: with a condition that few rows meet, that would read on without bound.
	Boundary func(ctx context.Context, r state.Range, n int) ([]string, error)
	// CheckOrder, if set, runs at a range's end, and returns snapshot.ErrReordered if the table's key has
	// changed. A later task would notice that, but there may be none.
	CheckOrder func(ctx context.Context) error
	// Hidden names a column of the key that a rule hides, or is empty.
	Hidden string
}

// HiddenKey implements snapshot.Table.
func (p *Pager) HiddenKey() string { return p.Hidden }

// Read implements snapshot.Table.
func (p *Pager) Read(ctx context.Context, r state.Range, limit int, published func(key [][]byte)) (reached []string, err error) {
	if p.Boundary != nil {
		if reached, err = p.Boundary(ctx, r, limit); err != nil {
			return nil, err
		} else if reached != nil {
			r.Through = reached
		}
	}
	var last []string
	count := 0
	err = p.Scan(ctx, r, limit, func(key [][]byte) {
		published(key)
		if count++; count == limit {
			last = Texts(key)
		}
	})
	if count == limit { // The scan may have stopped short of the boundary, if rows were added since that was found.
		reached = last
	}
	if err == nil && reached == nil && p.CheckOrder != nil {
		err = p.CheckOrder(ctx)
	}
	return reached, err
}
