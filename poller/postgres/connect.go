package postgres

import (
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

// Connector returns a new configuration for each connection, so that a token can be fresh.
type Connector = pg.Connector

// Connectors make the connections: Reader reads the log, Admin changes the
// publication, and Snapshot reads tables, perhaps on a replica.
type Connectors = pg.Connectors

// ParseURL reads the value of a setting. Its error does not quote the URL, which may hold a password.
func ParseURL(setting, url string) (*pgconn.Config, error) { return pg.ParseURL(setting, url) }
