package triggers

import (
	"context"
	"fmt"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/mysql"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

func (m *mysqlEngine) openChunks(ctx context.Context, job snapshot.Job) (_ *mysql.Chunks, err error) {
	db := mysql.SnapshotSession(m.settings, m.connectors.Reader)
	defer func() {
		if err != nil {
			db.Close()
		}
	}()
	cat, err := loadMySQLCatalog(ctx, db, m.log, func(t *mysqlTable, _ string) bool { return t.token == job.Table.ID })
	if err != nil {
		return nil, err
	}
	table := cat.tables[job.Table.ID]
	switch {
	case table == nil || table.recorded == nil:
		return nil, fmt.Errorf("the table %s no longer exists, or has lost its triggers", job.Table)
	case !table.Ordered:
		return nil, settings.Errorf("%s: give it one", unorderedProblem(job.Table.TableName))
	}
	layout := mysql.Layout{Name: table.recorded.Name, Key: table.Key}
	for _, column := range table.recorded.Columns {
		if now := table.Column(column.Name); now != nil {
			layout.Columns = append(layout.Columns, *now)
		}
	}
	if !layout.HasAll(layout.Key) {
		return nil, fmt.Errorf("the triggers on %s are older than its key: run `rowferry setup`", job.Table)
	}
	return mysql.NewChunks(m.settings, db, &table.Table, layout, cat.define(m.settings, job.Table, &layout), job)
}

func (m *mysqlEngine) checkSnapshot(ctx context.Context, _ *checkpoint, table state.Table, where string) error {
	t, err := m.openChunks(ctx, snapshot.Job{Table: table, Where: where, Output: poller.Discard()})
	if err != nil {
		return err
	}
	defer t.Close()
	return t.Check(ctx, table)
}

func (m *mysqlEngine) openSnapshot(ctx context.Context, _ *checkpoint, job snapshot.Job) (snapshot.Table, error) {
	t, err := m.openChunks(ctx, job)
	if err != nil {
		return nil, err
	}
	return t, nil
}
