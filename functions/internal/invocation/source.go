package invocation

import (
	"context"
	"strings"

	"github.com/rowferry/rowferry/poller/postgres"
	"github.com/rowferry/rowferry/poller/sqlserver"
	"github.com/rowferry/rowferry/poller/triggers"
	"github.com/rowferry/rowferry/shared/settings"
)

// source checks the URLs now. It fetches SOURCE's secret, which tells the kind of database,
// and any other when a connection first needs it.
func (in *Invocation) source(ctx context.Context) (Source, error) {
	s := in.Settings
	if s.Source == "" {
		return nil, settings.Errorf("ROWFERRY_SOURCE is not set: give the database's URL, such as postgres://user:password@host/database")
	}
	if _, known := in.host.SignIns[s.SourceAuth]; !known && s.SourceAuth != "password" {
		return nil, settings.Errorf("ROWFERRY_SOURCE_AUTH is %s, which this binary does not have", s.SourceAuth)
	}
	located := map[string]way{}
	var ways [3]way
	for i, given := range [][2]string{{"SOURCE", s.Source}, {"ADMIN_SOURCE", s.AdminSource}, {"SNAPSHOT_SOURCE", s.SnapshotSource}} {
		if _, known := located[given[1]]; !known {
			w, err := in.locate(given[0], strings.TrimSpace(given[1]))
			if err != nil {
				return nil, err
			}
			located[given[1]] = w
		}
		ways[i] = located[given[1]]
	}
	reader, admin, snapshots := ways[0], ways[1], ways[2]
	url, err := reader.url(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkCapture(s, url); err != nil {
		return nil, err
	}
	if isMySQLURL(url) {
		return triggers.NewMySQL(s, triggers.MySQLConnectors{Reader: in.mysqlConnector(reader), Admin: in.mysqlConnector(admin)}), nil
	}
	if !isPostgresURL(url) {
		return sqlserver.New(s, sqlserver.Connectors{Reader: in.sqlServerConnector(reader), Admin: in.sqlServerConnector(admin), Snapshot: in.sqlServerConnector(snapshots)}), nil
	}
	connectors := postgres.Connectors{Reader: in.postgresConnector(reader), Admin: in.postgresConnector(admin), Snapshot: in.postgresConnector(snapshots)}
	if s.Capture == "triggers" {
		return triggers.NewPostgres(s, connectors), nil
	}
	return postgres.New(s, connectors), nil
}

// way is how one setting leads to a database.
type way struct {
	setting string
	url     func(context.Context) (string, error)
}

// locate returns the way to a database's URL.
func (in *Invocation) locate(setting, value string) (w way, err error) {
	w = way{setting, func(context.Context) (string, error) { return value, nil }}
	switch fetch := in.host.secret(value); {
	case isPostgresURL(value):
		_, err = postgres.ParseURL(setting, value)
	case isMySQLURL(value):
		_, err = triggers.ParseMySQLURL(setting, value)
	case sqlserver.Recognizes(value):
		_, err = sqlserver.Parse(setting, value)
	case fetch != nil:
		w.url = secretURL(setting, value, fetch)
	default:
		err = settings.Errorf("%s%s must be a URL that starts with postgres://, sqlserver:// or mysql://, or name a secret, as in secretsmanager://NAME", settings.Prefix, setting)
	}
	return w, err
}
