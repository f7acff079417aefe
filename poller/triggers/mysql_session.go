package triggers

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/shared/retry"
)

const connectTimeout = 10 * time.Second

// The server's error numbers that change what a caller does.
const (
	mysqlDatabaseDenied   = 1044
	mysqlTableDenied      = 1142
	mysqlColumnDenied     = 1143
	mysqlNoSuchTable      = 1146
	mysqlLockTimeout      = 1205
	mysqlAccessDenied     = 1227
	mysqlNoSuchTrigger    = 1360
	mysqlBinlogNeedsTrust = 1419
)

// mysqlSession is one connection, made on first use.
type mysqlSession struct {
	connect MySQLConnector
	// several lets a whole transaction go in one message, so that a frozen client holds no lock.
	several bool
	// setup follows the usual settings.
	setup []string

	pool *sql.DB
	conn *sql.Conn
}

// mysqlPinned is also what a trigger keeps for good. READ COMMITTED takes no lock on the gap into which writers insert.
var mysqlPinned = []string{
	fmt.Sprintf("SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', autocommit = 1, sql_safe_updates = 0, sql_select_limit = 18446744073709551615, lock_wait_timeout = %d, innodb_lock_wait_timeout = %[1]d, net_write_timeout = 600", lockSeconds),
	"SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
}

func (s *mysqlSession) open(ctx context.Context) error {
	if s.conn != nil {
		return nil
	}
	config, err := s.connect(ctx)
	if err != nil {
		return err
	}
	config.Timeout, config.MultiStatements, config.Logger = connectTimeout, s.several, &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return err
	}
	s.pool = sql.OpenDB(connector)
	if s.conn, err = s.pool.Conn(ctx); err != nil {
		return s.failed(ctx, fmt.Errorf("cannot connect to the database; check its URL, and that it can be reached from here: %w", err))
	}
	if s.several {
		return s.exec(ctx, strings.Join(mysqlPinned, "; "))
	}
	return s.exec(ctx, slices.Concat(mysqlPinned, s.setup)...)
}

// failed closes the connection, which ends whatever transaction or lock the failure left.
func (s *mysqlSession) failed(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if s.close(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err == mysql.ErrInvalidConn { //nolint:errorlint // A wrapped one is already explained.
		return retry.Disconnected(err)
	}
	if failure := (*mysql.MySQLError)(nil); errors.As(err, &failure) && failure.SQLState[0] == '2' && (failure.SQLState[1] == '2' || failure.SQLState[1] == '3') {
		return fmt.Errorf("the database met a value that it could not handle (error %d)", failure.Number) // Its message may quote the value.
	}
	return err
}

func (s *mysqlSession) exec(ctx context.Context, statements ...string) error {
	if err := s.open(ctx); err != nil {
		return err
	}
	for _, statement := range statements {
		if _, err := s.conn.ExecContext(ctx, statement); err != nil {
			return s.failed(ctx, err)
		}
	}
	return nil
}

// rows shows each row to visit, with nil for NULL. Its values are valid until the next.
func (s *mysqlSession) rows(ctx context.Context, query string, visit func(row [][]byte) error) error {
	if err := s.open(ctx); err != nil {
		return err
	}
	queryCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	result, err := s.conn.QueryContext(queryCtx, query)
	if mysqlDenied(err) || hasNumber(err, mysqlNoSuchTable, mysqlNoSuchTrigger) {
		return err // These are answers, after which the connection is of further use.
	} else if err != nil {
		return s.failed(ctx, err)
	}
	names, _ := result.Columns() // It fails only on a closed result.
	row, destinations := make([][]byte, len(names)), make([]any, len(names))
	for i := range row {
		destinations[i] = (*sql.RawBytes)(&row[i])
	}
	for err == nil && result.Next() {
		if err = result.Scan(destinations...); err == nil {
			err = visit(row)
		}
	}
	if err != nil {
		cancel() // Reading the rest of a large result could take the whole budget.
	}
	return s.failed(ctx, cmp.Or(err, result.Err(), result.Close()))
}

// texts returns a small result, with NULL as empty.
func (s *mysqlSession) texts(ctx context.Context, query string) (all [][]string, err error) {
	err = s.rows(ctx, query, func(row [][]byte) error {
		all = append(all, capture.Texts(row))
		return nil
	})
	return all, err
}

func (s *mysqlSession) close() {
	if s.conn != nil {
		_ = s.conn.Close()
	}
	if s.pool != nil {
		_ = s.pool.Close()
	}
	s.conn, s.pool = nil, nil
}

func hasNumber(err error, numbers ...uint16) bool {
	var failure *mysql.MySQLError
	return errors.As(err, &failure) && slices.Contains(numbers, failure.Number)
}

func mysqlDenied(err error) bool {
	return hasNumber(err, mysqlDatabaseDenied, mysqlTableDenied, mysqlColumnDenied, mysqlAccessDenied)
}

func backquoted(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// mysqlLiteral cannot be anything but text, under any sql_mode.
func mysqlLiteral(text string) string { return fmt.Sprintf("_utf8mb4 X'%x'", text) }

var estimatedRows = regexp.MustCompile(`"(?:rows|rows_examined_per_scan|estimated_rows)": ([0-9]+)`)

// estimate is the optimizer's count of the rows that a query of one table reads.
func (s *mysqlSession) estimate(ctx context.Context, query string) (int64, error) {
	plan, err := s.texts(ctx, "EXPLAIN FORMAT=JSON "+query)
	if err != nil {
		return 0, err
	}
	if found := estimatedRows.FindStringSubmatch(plan[0][0]); found != nil {
		return int64(number([]byte(found[1]))), nil
	}
	return 0, nil
}
