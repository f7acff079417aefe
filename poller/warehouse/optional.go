package warehouse

import (
	"context"
	"errors"

	"github.com/rowferry/rowferry/shared/settings"
)

// Batcher is an Engine with transactions that can deal with many tables in a few requests.
type Batcher interface {
	// Survey gives what Notes and Look would for each table, as of one moment.
	Survey(ctx context.Context, tables []settings.TableName) (map[settings.TableName]Found, error)
	// Together is Atomically for work on these tables. It may put changes off, though work still reads its own.
	// If the warehouse rejects one of those, a later call or Together itself returns ErrPutOff.
	Together(ctx context.Context, tables []settings.TableName, work func() error) error
}

// Found is what the warehouse has under a table's name.
type Found struct {
	Notes        map[string]string
	Exists, Ours bool
}

// ErrPutOff asks for the work to be repeated in Atomically, where each call has its own error.
var ErrPutOff = errors.New("the warehouse rejected one of several changes")

// Expirer is an Engine that can let go of the keys of deleted rows.
type Expirer interface {
	// Expire removes what the deletions below a position have left behind, and changes no row. The table is neither Soft nor a Log.
	Expire(ctx context.Context, table *Table, below string) error
}
