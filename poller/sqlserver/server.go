package sqlserver

import (
	"context"
	"fmt"
)

// oldestVersion is SQL Server 2016.
const oldestVersion = 13

// The values of EngineEdition that matter.
const (
	express         = 4
	azureDatabase   = 5
	managedInstance = 8
)

// server is what stays the same for as long as a connection lasts.
type server struct {
	database, collation string
	engine, version     int
	edition, objective  string
	replica             bool
	user, name          string
}

const serverSQL = `SET NOCOUNT ON; SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET DEADLOCK_PRIORITY LOW;
SELECT DB_NAME(), CAST(DATABASEPROPERTYEX(DB_NAME(), 'Collation') AS nvarchar(128)), CAST(SERVERPROPERTY('EngineEdition') AS int),
	CAST(SERVERPROPERTY('ProductVersion') AS nvarchar(128)), CAST(SERVERPROPERTY('Edition') AS nvarchar(128)),
	CAST(DATABASEPROPERTYEX(DB_NAME(), 'ServiceObjective') AS nvarchar(128)),
	CAST(DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS nvarchar(128)), USER_NAME(), CAST(SERVERPROPERTY('ServerName') AS nvarchar(128))`

func (s *session) identify(ctx context.Context) error {
	err := s.send(ctx, new(batch).each(serverSQL, func(r row) {
		s.server = server{
			database: r.text(0), collation: r.text(1), engine: r.number(2), edition: r.text(4), objective: r.text(5),
			replica: r.text(6) == "READ_ONLY", user: r.text(7), name: r.text(8),
		}
		_, _ = fmt.Sscanf(r.text(3), "%d", &s.server.version)
	}))
	if err == nil && !s.server.azure() && s.server.version < oldestVersion {
		return fmt.Errorf("the server's version is %d, and rowferry needs SQL Server 2016 (%d) or later", s.server.version, oldestVersion)
	}
	return err
}

// azure says that the server's version number means nothing.
func (s server) azure() bool { return s.engine == azureDatabase || s.engine == managedInstance }

// timeZone returns the Windows name of the zone that commit times are in, or "" if the server cannot tell.
func (s *session) timeZone(ctx context.Context) (zone string, err error) {
	switch err := s.run(ctx, &batch{}); { // That connects, so that the server is known.
	case err != nil:
		return "", err
	case s.server.engine == azureDatabase:
		return "UTC", nil
	case !s.server.azure() && s.server.version < 16:
		return "", nil
	}
	err = s.run(ctx, new(batch).each("SELECT name FROM sys.time_zone_info WHERE name = CURRENT_TIMEZONE_ID()", func(r row) { zone = r.text(0) }))
	return zone, err
}
