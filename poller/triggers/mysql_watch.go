package triggers

import (
	"context"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// watch notes each table's name.
func (m *mysqlEngine) watch(_ context.Context, c *checkpoint, _ poller.Watched) (now poller.Watched, _ error) {
	for _, table := range c.tables {
		if listed := m.polled.tables[table.ID]; listed != nil {
			table.TableName = m.polled.name(listed.Name)
		}
		now.Signatures = append(now.Signatures, state.Signature{Table: table.ID, TableName: table.TableName})
	}
	return now, nil
}
