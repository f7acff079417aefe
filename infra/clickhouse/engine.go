// Package clickhouse is the warehouse on ClickHouse, through its HTTP interface. A table is a
// ReplacingMergeTree whose version is the position, so inserts can be repeated and come in any order. Readers get a view of it.
package clickhouse

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// querySettings make an answer whole or an error, an insert durable when it returns, and a replica's reads current.
const querySettings = "default_format=TabSeparated&wait_end_of_query=1&async_insert=0&insert_deduplicate=0&select_sequential_consistency=1&precise_float_parsing=1&date_time_output_format=simple&final=0"

// Engine is a warehouse.Engine.
type Engine struct {
	client             *http.Client
	endpoint, database string
	user               *url.Userinfo
	prepared           bool
	// viewed holds the tables that are known to be read through a view.
	viewed map[settings.TableName]bool
	// years holds the first and the last that the server's dates and timestamps keep.
	years map[warehouse.Kind][2]string
}

// New takes clickhouse://user:password@host:port/database?secure=true. It contacts nothing.
func New(address string) (*Engine, error) {
	wrong := settings.Errorf("ROWFERRY_WAREHOUSE is no valid URL: write clickhouse://user:password@host:8123/database, with ?secure=true for HTTPS, and a password's special characters percent-encoded")
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return nil, wrong
	}
	scheme, port := "http", "8123"
	switch u.RawQuery {
	case "secure=true":
		scheme, port = "https", "8443"
	case "", "secure=false":
	default:
		return nil, wrong
	}
	return &Engine{
		client:   &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }},
		endpoint: scheme + "://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)) + "/?" + querySettings,
		database: cmp.Or(strings.Trim(u.Path, "/"), "default"), user: u.User, viewed: map[settings.TableName]bool{},
	}, nil
}

// DefaultSchema implements warehouse.Engine.
func (e *Engine) DefaultSchema(string) string { return e.database }

// Atomically only runs work: there are no transactions.
func (e *Engine) Atomically(_ context.Context, work func() error) error { return work() }

// Close implements warehouse.Engine.
func (e *Engine) Close() { e.client.CloseIdleConnections() }

// anyWidth is for a statement, which a cluster may answer with a row for each host.
const anyWidth = -1

func (e *Engine) exec(ctx context.Context, sql string) error {
	return e.query(ctx, sql, anyWidth, func([][]byte) error { return nil })
}

func (e *Engine) query(ctx context.Context, sql string, width int, visit func(values [][]byte) error) error {
	return e.post(ctx, strings.NewReader(sql), width, visit)
}

// post visits the answer's rows, which must each have width values. Those are valid during the visit.
func (e *Engine) post(ctx context.Context, body io.Reader, width int, visit func(values [][]byte) error) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.endpoint, body)
	if err != nil {
		return err
	}
	if sized, ok := body.(*insertBody); ok {
		request.ContentLength = sized.size
	}
	if password, _ := e.user.Password(); e.user != nil {
		request.SetBasicAuth(e.user.Username(), password)
	}
	response, err := e.client.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("cannot reach ClickHouse's HTTP interface; check ROWFERRY_WAREHOUSE: %w", failure.Err)
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return explain(response)
	}
	lines := bufio.NewReaderSize(response.Body, 64<<10)
	for values := [][]byte(nil); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("ClickHouse's answer broke off: %w", err)
		}
		values = values[:0]
		for value := range bytes.SplitSeq(line[:len(line)-1], []byte("\t")) {
			values = append(values, unescape(value))
		}
		if len(values) != width && width != anyWidth {
			return errNoRow
		} else if err := visit(values); err != nil {
			return err
		}
	}
}

var errorName = regexp.MustCompile(`\(([A-Z][A-Z0-9_]+)\)(?: \(version .*\))?\s*$`)

// explain gives only the name of an error, because its message may quote the query and the data.
func explain(response *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	match := errorName.FindSubmatch(text)
	if match == nil {
		return fmt.Errorf("the warehouse answered %s: check that ROWFERRY_WAREHOUSE has the port of ClickHouse's HTTP interface, 8123 or 8443", response.Status)
	}
	switch name := string(match[1]); {
	case strings.HasPrefix(name, "CANNOT_PARSE_"), name == "ARGUMENT_OUT_OF_BOUND", name == "DECIMAL_OVERFLOW", name == "VIOLATED_CONSTRAINT", name == "ALTER_OF_COLUMN_IS_FORBIDDEN":
		return &warehouse.RefusedError{Reason: name}
	case name == "AUTHENTICATION_FAILED", name == "REQUIRED_PASSWORD":
		return warehouse.Stopf("ClickHouse refuses the user or the password in ROWFERRY_WAREHOUSE")
	case name == "ACCESS_DENIED", name == "READONLY":
		return warehouse.Stopf("the warehouse's user lacks a right (%s): grant it SELECT, INSERT, CREATE, ALTER and DROP TABLE on the database", name)
	default:
		return fmt.Errorf("ClickHouse failed with %s: its system.query_log has the details", name)
	}
}
