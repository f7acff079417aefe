// Package pg is what the two sources on Postgres share: connections, the catalog, the
// description of tables to the encoder, and the reading of snapshot chunks.
package pg

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/shared/retry"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	oldestVersion = 13
	// readBytes spares most of the system calls that the driver's own small buffer makes for a large result.
	readBytes      = 64 << 10
	connectTimeout = 10 * time.Second
	// serverGrace lets the client's deadline pass before the server's, which is there for a client that was killed.
	serverGrace = 250 * time.Millisecond
	// CloseTimeout bounds a clean-up on the server.
	CloseTimeout = time.Second
)

// The SQL states that change what a caller does.
const (
	InsufficientPrivilege = "42501"
	ReadOnlyTransaction   = "25006"
	UndefinedSchema       = "3F000"
	UndefinedTable        = "42P01"
	UndefinedColumn       = "42703"
	UndefinedFunction     = "42883"
	UndefinedObject       = "42704"
	ObjectInUse           = "55006"
	LockNotAvailable      = "55P03"
	TooManySlots          = "53400"
	OverFileLimit         = "53400"
	NotSupported          = "0A000"
	untranslatable        = "22P05"
)

// Connector returns a new configuration for each connection, so that a token can be fresh.
type Connector func(ctx context.Context) (*pgconn.Config, error)

// Connectors make the connections.
type Connectors struct {
	// Reader reads the log. Admin sets it up. Snapshot reads tables, perhaps on a replica.
	Reader, Admin, Snapshot Connector
}

var (
	userInfo = regexp.MustCompile(`(?s)^(\w+://)([^/?#]*)(@.*)$`)
	// strayAtSign is one after the host that is not in an option's value.
	strayAtSign = regexp.MustCompile(`^\w+://[^/?#]*(?:[/#][^?]*@|[^?]*\?[^=]*@)`)
)

// ParseURL reads the value of a setting. Its error does not quote the URL, which may hold a password.
func ParseURL(setting, url string) (*pgconn.Config, error) {
	// The driver would take the rest of such a password for a host or a database, and show it in its errors.
	err := errors.New("ambiguous")
	if parts := userInfo.FindStringSubmatch(url); parts != nil {
		url = parts[1] + strings.ReplaceAll(parts[2], "@", "%40") + parts[3]
	}
	if !strayAtSign.MatchString(url) {
		var config *pgconn.Config
		if config, err = pgconn.ParseConfig(url); err == nil {
			// Of several hosts, the driver would take the first that answers, which may be a standby.
			other := func(f *pgconn.FallbackConfig) bool { return f.Host != config.Host || f.Port != config.Port }
			if slices.ContainsFunc(config.Fallbacks, other) && config.ValidateConnect == nil && !strings.Contains(url, "target_session_attrs=") {
				config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsPrimary
			}
			return config, nil
		}
	}
	problem := "it is not a valid URL"
	for _, option := range []string{"sslmode", "sslrootcert", "CA file", "sslcert", "sslkey", "connect_timeout", "target_session_attrs", "invalid port"} {
		if text := err.Error(); strings.Contains(text[strings.LastIndex(text, "`")+1:], option) {
			problem = "check its " + strings.TrimPrefix(option, "invalid ")
		}
	}
	return nil, settings.Errorf("%s%s cannot be read: %s. Write postgres://user:password@host:5432/database?sslmode=verify-full, and percent-encode any of @ : / ? # %% in the password",
		settings.Prefix, setting, problem)
}

// Session is one connection, made on first use. It keeps nothing on the server between
// calls, so it works behind a transaction pooler.
type Session struct {
	Connect Connector
	Conn    *pgconn.PgConn
	Version int
	// Charset is nil if the database is in UTF8.
	Charset *Charset
	// converting is that of the statements under way, or nil if the server converts their text.
	converting *Charset
}

// Statement is SQL with its parameters.
type Statement struct {
	SQL    string
	Args   []string
	Types  []uint32 // of args; the server infers those left out
	Binary bool     // for the result
}

// Query makes a statement whose parameters are text.
func Query(sql string, args ...string) Statement { return Statement{SQL: sql, Args: args} }

// PinValues starts a SELECT that fixes the text of every value, whatever the database or the role
// prefers: for the transaction if local is set, and else for the session.
func PinValues(local bool) string {
	return fmt.Sprintf(`SELECT set_config('DateStyle', 'ISO, YMD', %[1]t), set_config('TimeZone', 'UTC', %[1]t),
	set_config('IntervalStyle', 'iso_8601', %[1]t), set_config('extra_float_digits', '3', %[1]t),
	set_config('bytea_output', 'hex', %[1]t), set_config('lc_monetary', 'C', %[1]t)`, local)
}

// Unconverted ends a SELECT like PinValues's, and has the server send and take text as it is stored.
func Unconverted(local bool) string {
	return fmt.Sprintf(", set_config('client_encoding', '%s', %t)", sqlASCII, local)
}

// A statement's timeout does not end a backend that waits to write to a frozen client, but that of TCP does.
var pinned = PinValues(true) + `,
	set_config('row_security', 'off', true), set_config('jit', 'off', true),
	set_config('statement_timeout', $1, true), set_config('tcp_user_timeout', $1, true)`

// Open connects, unless it is connected.
func (s *Session) Open(ctx context.Context) error {
	if s.Conn != nil && !s.Conn.IsClosed() {
		return nil
	}
	config, err := s.Connect(ctx)
	if err != nil {
		return err
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["client_encoding"] = "UTF8"
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "rowferry")
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return pgproto3.NewFrontend(bufio.NewReaderSize(r, readBytes), w)
	}
	if s.Conn, err = pgconn.ConnectConfig(ctx, config); err != nil {
		return capture.Interruption(ctx, fmt.Errorf("cannot connect to the database; check its URL, and that it can be reached from here: %w", err))
	}
	s.Charset = charsetNamed(s.Conn.ParameterStatus("server_encoding"))
	version := s.Conn.ParameterStatus("server_version")
	if _, _ = fmt.Sscanf(version, "%d", &s.Version); s.Version < oldestVersion {
		s.Close()
		return fmt.Errorf("the server is Postgres %s, and rowferry needs %d or later", version, oldestVersion)
	}
	return nil
}

// Run sends statements as one transaction in one round trip, and shows each result to visit.
// It takes a row's text from Values, which is valid until the next. If visit fails, the connection is closed.
func (s *Session) Run(ctx context.Context, visit func(index int, rows *pgconn.ResultReader) error, statements ...Statement) error {
	if err := s.Open(ctx); err != nil {
		return err
	}
	timeout := time.Duration(0)
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(max(time.Until(deadline), 0)+serverGrace, 24*time.Hour)
	}
	var batch pgconn.Batch
	// A role may default to a level at which all statements would share the first one's snapshot.
	prelude := []Statement{Query("SET TRANSACTION ISOLATION LEVEL READ COMMITTED"), Query(pinned, Milliseconds(timeout))}
	if s.converting = nil; s.Charset.loaded() {
		s.converting, prelude[1].SQL = s.Charset, pinned+Unconverted(true)
	}
	for _, st := range slices.Concat([]Statement{Query("BEGIN")}, prelude, statements, []Statement{Query("COMMIT")}) {
		if err := st.addTo(&batch, s.converting); err != nil {
			return err
		}
	}
	results := s.Conn.ExecBatch(ctx, &batch)
	for index := -1 - len(prelude); results.NextResult(); index++ {
		rows := results.ResultReader()
		if visit != nil && index >= 0 && index < len(statements) {
			if err := visit(index, rows); err != nil {
				// Reading the rest of a large result could take the whole budget.
				_ = s.Conn.Conn().Close()
				_ = results.Close()
				s.Close()
				return err
			}
		}
		_, _ = rows.Close() // results.Close reports the error.
	}
	err := results.Close()
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok {
		failure.Message = printable(s.converting.DecodeString(failure.Message))
	}
	if err != nil && s.Conn.IsClosed() {
		err = retry.Disconnected(err)
	} else if err != nil && s.Conn.Exec(ctx, "ROLLBACK").Close() != nil {
		s.Close()
	}
	return capture.Interruption(ctx, err)
}

// Values returns the present row of a result of Run, in UTF-8.
func (s *Session) Values(rows *pgconn.ResultReader) [][]byte {
	row := rows.Values()
	if s.converting != nil {
		for i := range row {
			row[i] = s.converting.Decode(row[i])
		}
	}
	return row
}

func (st Statement) addTo(batch *pgconn.Batch, charset *Charset) (err error) {
	if st.SQL, err = charset.Encode(st.SQL); err != nil {
		return err
	}
	args := make([][]byte, len(st.Args))
	for i, arg := range st.Args {
		if arg, err = charset.Encode(arg); err != nil {
			return err
		}
		args[i] = append([]byte{}, arg...)
	}
	var formats []int16
	if st.Binary {
		formats = []int16{pgx.BinaryFormatCode}
	}
	batch.ExecParams(st.SQL, args, st.Types, nil, formats)
	return nil
}

// Exec is Run for statements without results.
func (s *Session) Exec(ctx context.Context, statements ...Statement) error {
	return s.Run(ctx, nil, statements...)
}

// Read unmarshals each statement's single value, which is JSON, into the same destination.
func (s *Session) Read(ctx context.Context, destination any, statements ...Statement) error {
	err := s.read(ctx, destination, statements...)
	if HasState(err, untranslatable) && s.Charset != nil && s.converting == nil {
		if err = s.LoadCharset(ctx); err == nil {
			err = s.read(ctx, destination, statements...)
		}
	}
	return err
}

func (s *Session) read(ctx context.Context, destination any, statements ...Statement) error {
	return s.Run(ctx, func(_ int, rows *pgconn.ResultReader) error {
		if !rows.NextRow() || rows.Values()[0] == nil {
			return nil
		}
		text := s.Values(rows)[0]
		if s.converting != nil {
			text = bytes.ReplaceAll(text, []byte(escape), []byte(`\u0000`))
		}
		return json.Unmarshal(text, destination)
	}, statements...)
}

// Close waits for the driver's own clean-up, since a function is frozen once it returns.
func (s *Session) Close() {
	if s.Conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), CloseTimeout)
	defer cancel()
	_ = s.Conn.Close(ctx)
	select {
	case <-s.Conn.CleanupDone():
	case <-ctx.Done():
	}
	s.Conn = nil
}

// HasState reports whether the server answered with one of these SQL states.
func HasState(err error, codes ...string) bool {
	var failure *pgconn.PgError
	return errors.As(err, &failure) && slices.Contains(codes, failure.Code)
}

// WithoutValues keeps only the SQL state of an error about data, whose message may quote a row's value.
func WithoutValues(err error) error {
	var failure *pgconn.PgError
	if errors.As(err, &failure) && (strings.HasPrefix(failure.Code, "22") || strings.HasPrefix(failure.Code, "P0")) {
		return fmt.Errorf("the database met a value that it could not handle (SQLSTATE %s); its own log has the details", failure.Code)
	}
	return err
}

// Milliseconds is a duration as the server's settings take it.
func Milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// Identifier quotes a name. It keeps what a Charset has escaped.
func Identifier(parts ...string) string {
	quoted := make([]string, len(parts))
	for i, part := range parts {
		quoted[i] = `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
	}
	return strings.Join(quoted, ".")
}

// TableIdentifier quotes a table's name.
func TableIdentifier(name settings.TableName) string { return Identifier(name.Schema, name.Name) }

// ArrayOf is the text of an array of numbers.
func ArrayOf[T any](items []T) string {
	parts := make([]string, len(items))
	for i, item := range items {
		parts[i] = fmt.Sprint(item)
	}
	return "{" + strings.Join(parts, ",") + "}"
}
