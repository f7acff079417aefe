package invocation

import (
	"context"

	"github.com/rowferry/rowferry/poller/triggers"
	"github.com/rowferry/rowferry/shared/settings"
)

// checkCapture fails if the way of capturing does not suit the database, or another setting.
func checkCapture(s *settings.Settings, url string) error {
	switch withTriggers := s.Capture == "triggers"; {
	case isMySQLURL(url) && !withTriggers:
		return settings.Errorf("rowferry does not read the binary log of MySQL and MariaDB: set ROWFERRY_CAPTURE=triggers")
	case !withTriggers:
	case !isMySQLURL(url) && !isPostgresURL(url):
		return settings.Errorf("ROWFERRY_CAPTURE=triggers is for Postgres, MySQL and MariaDB: unset it for SQL Server")
	case s.ProvideTransactionMetadata:
		return settings.Errorf("triggers do not see where a transaction ends: unset ROWFERRY_PROVIDE_TRANSACTION_METADATA, or capture from the log")
	case isMySQLURL(url) && s.SnapshotSource != s.Source:
		return settings.Errorf("snapshots of MySQL and MariaDB are read from the primary: unset ROWFERRY_SNAPSHOT_SOURCE")
	}
	return nil
}

// WriteCost measures what triggers would add to a table's writes. It needs no pipeline.
func (in *Invocation) WriteCost(ctx context.Context, table string, rows int) (triggers.WriteCost, error) {
	if rows < 1 {
		return triggers.WriteCost{}, settings.Errorf("--rows must be 1 or more")
	}
	trial := *in
	trial.Settings = new(*in.Settings)
	trial.Settings.Capture, trial.Settings.ProvideTransactionMetadata = "triggers", false
	source, err := trial.source(ctx)
	if err != nil {
		return triggers.WriteCost{}, err
	}
	defer source.Close(ctx)
	return source.(*triggers.Source).WriteCost(ctx, table, rows)
}
