package envelope

import (
	"strings"

	"github.com/rowferry/rowferry/poller"
)

// historyColumns are an entry's key, its operation and its time.
const historyColumns = 3

// CheckWidth fails if the warehouse is Postgres, and cannot hold a table. If a secret has the warehouse's URL, it only warns.
func (e *Encoder) CheckWidth(t *Table, warn func(string)) error {
	columns, s := len(t.fields), e.settings
	if s.WarehouseHistoryTables.Match(t.Name) {
		columns += historyColumns
	} else if !t.Keyed() {
		columns++
	}
	err := poller.CheckPostgresWidth(t.Name, columns)
	switch scheme, _, _ := strings.Cut(strings.TrimSpace(s.Warehouse), "://"); {
	case err == nil, scheme == "", scheme == "clickhouse", s.OutboxTables.Match(t.Name):
	case scheme == "postgres", scheme == "postgresql":
		return err
	default:
		warn(err.Error())
	}
	return nil
}
