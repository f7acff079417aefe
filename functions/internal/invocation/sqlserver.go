package invocation

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/sqlserver"
	"github.com/rowferry/rowferry/shared/settings"
)

const sqlServerPort = 1433

func (in *Invocation) sqlServerConnector(w way) sqlserver.Connector {
	return func(ctx context.Context) (*sqlserver.Config, error) {
		url, err := w.url(ctx)
		if err != nil {
			return nil, err
		}
		if isPostgresURL(url) {
			return nil, settings.Errorf("%s%s must name a SQL Server, like ROWFERRY_SOURCE", settings.Prefix, w.setting)
		}
		config, err := sqlserver.Parse(w.setting, url)
		if err != nil {
			return nil, err
		}
		if config.TLSConfig != nil && !config.TLSConfig.InsecureSkipVerify {
			if err := in.host.addRoots(ctx, config.TLSConfig, config.Host); err != nil {
				return nil, err
			}
		}
		return config, in.signInToSQLServer(ctx, w.setting, config)
	}
}

// signInToSQLServer leaves a string with a password of its own, as an administrator's may have, as it is.
func (in *Invocation) signInToSQLServer(ctx context.Context, setting string, config *sqlserver.Config) (err error) {
	switch auth := in.Settings.SourceAuth; {
	case config.Password != "":
		return nil
	case auth != "entra":
		return settings.Errorf("%s%s has no password: give it one, or set ROWFERRY_SOURCE_AUTH=entra to sign in with Entra ID", settings.Prefix, setting)
	case !config.Encrypted():
		return settings.Errorf("%s%s turns encryption off, which would expose the Entra ID token: take out its encrypt option", settings.Prefix, setting)
	}
	address := net.JoinHostPort(config.Host, strconv.FormatUint(cmp.Or(config.Port, sqlServerPort), 10))
	if config.Token, err = in.host.SignIns["entra"](ctx, address, config.User); err != nil {
		return fmt.Errorf("signing in with entra: %w", err)
	}
	return nil
}

// SetupFrom creates a pipeline that starts at one of SQL Server's commit LSNs, with no snapshot.
func (in *Invocation) SetupFrom(ctx context.Context, commit string) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) {
		source, ok := p.Source.(*sqlserver.Source)
		if !ok {
			return poller.Result{}, settings.Errorf("--from-lsn is for SQL Server's change data capture: leave it out")
		}
		if err := source.BeginAt(commit); err != nil {
			return poller.Result{}, err
		}
		p.Settings.Snapshot = "never"
		return p.Setup(ctx)
	})
}

// Rollover brings the capture of some tables in line with their columns.
func (in *Invocation) Rollover(ctx context.Context, tables string, dropAdopted bool) (poller.Result, error) {
	return in.withTables(ctx, func(p *parts) (poller.Result, error) { return p.Rollover(ctx, tables, dropAdopted) })
}
