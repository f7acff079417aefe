package testbed

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Database is a new, empty database.
type Database struct {
	Server *Postgres
	// Name is unique, so it also suits a pipeline or a role: slots and roles belong to the whole server.
	Name string
	// URL is the superuser's.
	URL  string
	Pool *pgxpool.Pool
}

var sharedPostgres = sync.OnceValues(func() (*Postgres, error) {
	server, err := StartPostgres(context.Background(), PostgresOptions{})
	if err == nil {
		afterMain(server.Stop)
	}
	return server, err
})

// NewDatabase creates a database on the server that a test binary shares.
// It is dropped, with its slots, when the test ends.
func NewDatabase(t testing.TB) *Database {
	t.Helper()
	return newSharedDatabase(t, "")
}

// NewEncodedDatabase is NewDatabase in another encoding than UTF8, which its Pool speaks too.
func NewEncodedDatabase(t testing.TB, encoding string) *Database {
	t.Helper()
	return newSharedDatabase(t, " TEMPLATE template0 ENCODING "+encoding)
}

func newSharedDatabase(t testing.TB, options string) *Database {
	t.Helper()
	requireMain(t)
	server, err := sharedPostgres()
	Must(t, err)
	database, err := server.createDatabase(t.Context(), options)
	Must(t, err)
	t.Cleanup(func() {
		if err := database.drop(); err != nil {
			t.Errorf("drop the database: %v", err)
		}
	})
	return database
}

// NewDatabase creates a database that lasts as long as the server.
func (p *Postgres) NewDatabase(t testing.TB) *Database {
	t.Helper()
	database, err := p.CreateDatabase(t.Context())
	Must(t, err)
	return database
}

// CreateDatabase creates a database that lasts as long as the server.
func (p *Postgres) CreateDatabase(ctx context.Context) (*Database, error) {
	return p.createDatabase(ctx, "")
}

func (p *Postgres) createDatabase(ctx context.Context, options string) (*Database, error) {
	name := "test_" + strings.ToLower(rand.Text()[:10])
	if err := p.administer(ctx, "CREATE DATABASE "+name+options); err != nil {
		return nil, err
	}
	return p.open(ctx, name, p.URL(name), "")
}

// On returns the same database on another server, such as a standby.
func (d *Database) On(t testing.TB, server *Postgres) *Database {
	t.Helper()
	database, err := server.open(t.Context(), d.Name, server.URL(d.Name), "")
	Must(t, err)
	return database
}

// Among returns the same database on whichever of the servers is the primary. Its URL names them all, and no more.
func (d *Database) Among(t testing.TB, servers ...*Postgres) *Database {
	t.Helper()
	database, err := d.Server.open(t.Context(), d.Name, URLOf(d.Name, servers...), "&target_session_attrs=primary")
	Must(t, err)
	return database
}

func (p *Postgres) open(ctx context.Context, name, address, poolOptions string) (*Database, error) {
	// Tests change tables under their queries, which cached statements would not survive.
	pool, err := pgxpool.New(context.WithoutCancel(ctx), address+poolOptions+"&pool_max_conns=16&default_query_exec_mode=describe_exec")
	if err != nil {
		return nil, err
	}
	database := &Database{Server: p, Name: name, URL: address, Pool: pool}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.databases = append(p.databases, database)
	return database, nil
}

// closePool does not wait, because a failed test may never give its connection back.
func (d *Database) closePool() {
	go d.Pool.Close()
}

func (d *Database) drop() (err error) {
	d.closePool()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// FORCE gives up on a slot in use, so those sessions go first, and take a moment to.
	for range 50 {
		err = d.Server.administer(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '"+d.Name+"'")
		if err == nil {
			err = d.Server.administer(ctx, "DROP DATABASE IF EXISTS "+d.Name+" WITH (FORCE)")
		}
		if err == nil {
			break
		}
		time.Sleep(100 * time.Millisecond)
	}
	return err
}

// URLAs returns the database's URL for another role.
func (d *Database) URLAs(role, password string) string {
	parsed, _ := url.Parse(d.URL)
	parsed.User = url.UserPassword(role, password)
	return parsed.String()
}

// Exec runs one statement, or several if there are no arguments. It also works in a cleanup.
func (d *Database) Exec(t testing.TB, sql string, arguments ...any) {
	t.Helper()
	if _, err := d.Pool.Exec(context.Background(), sql, arguments...); err != nil {
		t.Fatalf("%v\n%s", err, sql)
	}
}

// Column returns the values of a query with one column.
func Column[T any](t testing.TB, d *Database, sql string, arguments ...any) []T {
	t.Helper()
	rows, _ := d.Pool.Query(context.Background(), sql, arguments...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	if err != nil {
		t.Fatalf("%v\n%s", err, sql)
	}
	return values
}

// Value returns the value of a query with one column and one row.
func Value[T any](t testing.TB, d *Database, sql string, arguments ...any) T {
	t.Helper()
	values := Column[T](t, d, sql, arguments...)
	if len(values) != 1 {
		t.Fatalf("got %d rows, want 1\n%s", len(values), sql)
	}
	return values[0]
}
