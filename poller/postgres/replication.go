package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/pg"
)

// refusedForGood are the answers to a replication connection that no retry changes: a pooler's,
// pg_hba.conf's, and those for a missing right or file.
var refusedForGood = []string{"08P01", "28000", "28P01", "42601", "58P01", pg.InsufficientPrivilege, pg.NotSupported}

// replicating makes a connector's connections speak the replication protocol, for what SQL cannot ask.
func replicating(connect Connector) Connector {
	return func(ctx context.Context) (*pgconn.Config, error) {
		config, err := connect(ctx)
		if err == nil {
			config.RuntimeParams["replication"] = "database"
		}
		return config, err
	}
}

// replayedTimeline is a standby's, which its SQL functions tell only some time after a switch.
func (s *Source) replayedTimeline(ctx context.Context) (string, error) {
	var system pglogrepl.IdentifySystemResult
	err := s.replication.Open(ctx)
	if err == nil {
		system, err = pglogrepl.IdentifySystem(ctx, s.replication.Conn)
	}
	if err != nil {
		return "", fmt.Errorf("reading from a standby needs a replication connection to it as well: %w", capture.Interruption(ctx, err))
	}
	return fmt.Sprintf("%08X", system.Timeline), nil
}

// enableFailover is for a slot that was adopted, or made before an upgrade to Postgres 17.
func (s *Source) enableFailover(ctx context.Context) error {
	err := s.replication.Open(ctx)
	if err == nil {
		err = s.replication.Conn.Exec(ctx, fmt.Sprintf("ALTER_REPLICATION_SLOT %s (FAILOVER true)", pg.Identifier(s.settings.SlotName))).Close()
	}
	if err != nil && !pg.HasState(err, refusedForGood...) { // Doctor goes on saying that it is no failover slot.
		return fmt.Errorf("making %s a failover slot: %w", s.settings.SlotName, capture.Interruption(ctx, err))
	}
	return nil
}
