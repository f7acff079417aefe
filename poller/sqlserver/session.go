package sqlserver

import (
	"cmp"
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/rowferry/rowferry/poller/internal/capture"
)

const connectTimeout = 15 * time.Second

// session is one connection, made on first use. A replica's limits and rows must come from the
// same one. It uses the driver directly, since database/sql would copy every value.
type session struct {
	connect Connector
	mu      sync.Mutex
	conn    *mssql.Conn
	sockets *sockets
	server  server
}

// sockets lets a session cut its connection: the driver's own cancelling waits for the server.
type sockets struct {
	mu   sync.Mutex
	open []net.Conn
}

func (s *sockets) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open = append(s.open, conn)
	}
	return conn, err
}

func (s *sockets) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.open {
		_ = conn.Close()
	}
}

func (s *session) open(ctx context.Context) error {
	if s.conn != nil {
		return nil
	}
	config, err := s.connect(ctx)
	if err != nil {
		return err
	}
	// To the driver, that timeout limits every read of the socket.
	config.ConnTimeout = 0
	connector := mssql.NewConnectorConfig(config.Config)
	if config.Token != "" {
		if connector, err = mssql.NewSecurityTokenConnector(config.Config, func(context.Context) (string, error) { return config.Token, nil }); err != nil {
			return err
		}
	}
	s.sockets = &sockets{}
	connector.Dialer = s.sockets
	loginCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	stop := context.AfterFunc(loginCtx, s.sockets.cut)
	conn, err := connector.Connect(loginCtx)
	if stop(); err != nil {
		s.sockets.cut()
		return fmt.Errorf("cannot connect to the database; check its address, login and certificate, and that it can be reached from here: %w", err)
	}
	s.conn = conn.(*mssql.Conn)
	if err := s.identify(ctx); err != nil {
		s.drop()
		return err
	}
	return nil
}

// run sends a batch in one round trip. It fails unless every expected result set came.
func (s *session) run(ctx context.Context, b *batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := cmp.Or(ctx.Err(), s.open(ctx))
	if err == nil {
		err = s.send(ctx, b)
	}
	return capture.Interruption(ctx, err)
}

// send gives up the connection after any error, rather than read the rest of a large result.
func (s *session) send(ctx context.Context, b *batch) (err error) {
	if b.sql.Len() == 0 {
		return nil
	}
	stop := context.AfterFunc(ctx, s.sockets.cut)
	var rows driver.Rows
	defer func() {
		uncut := stop()
		if err != nil {
			s.sockets.cut()
		}
		if rows != nil {
			err = cmp.Or(err, rows.Close())
		}
		if err != nil || !uncut {
			s.drop()
		}
	}()
	statement, err := s.conn.Prepare(b.text())
	if err != nil {
		return err
	}
	if len(b.visits) == 0 {
		_, err = statement.(*mssql.Stmt).ExecContext(context.WithoutCancel(ctx), b.args)
		return explainCut(err)
	}
	if rows, err = statement.(*mssql.Stmt).QueryContext(context.WithoutCancel(ctx), b.args); err != nil {
		return explainCut(err)
	}
	sets := rows.(driver.RowsNextResultSet)
	for i, visit := range b.visits {
		if i > 0 && (!sets.HasNextResultSet() || sets.NextResultSet() != nil) || len(rows.Columns()) == 0 {
			return errors.New("the database left out a result")
		}
		values := make(row, len(rows.Columns()))
		for err = rows.Next(values); err == nil; err = rows.Next(values) {
			if err := visit(values); err != nil {
				return err
			}
		}
		if err != io.EOF { //nolint:errorlint // A wrapped one is a lost connection.
			return explainCut(err)
		}
	}
	if sets.HasNextResultSet() {
		return errors.New("the database sent a result that was not asked for")
	}
	return nil
}

func (s *session) drop() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.sockets.cut()
		s.conn = nil
	}
}

func (s *session) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop()
}
