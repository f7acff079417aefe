package poller

import (
	"fmt"

	"github.com/rowferry/rowferry/shared/settings"
)

// mostPostgresColumns is Postgres's limit of 1,600, less a row's position, what it inherits, and whether it is deleted.
const mostPostgresColumns = 1597

// CheckPostgresWidth fails if a table, with the columns that stand for a key or make a history, has too many for a warehouse on Postgres.
func CheckPostgresWidth(table settings.TableName, columns int) error {
	if columns <= mostPostgresColumns {
		return nil
	}
	return fmt.Errorf("%s is too wide for a Postgres warehouse, where a table has at most 1,600 columns with rowferry's own: leave out at least %d with ROWFERRY_COLUMN_EXCLUDE_LIST",
		table, columns-mostPostgresColumns)
}
