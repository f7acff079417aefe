// Package operations tests what keeps a pipeline safe to leave alone: status, doctor, the guard, pause and skip.
package operations

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const oneTable = "CREATE TABLE t (id int PRIMARY KEY, v text)"

func ready(t *testing.T, settings ...string) (*harness.Pipeline, *testbed.Database) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable, settings...)
	return p.Ready(), db
}

// alone returns a pipeline on a server of its own, not set up yet.
func alone(t *testing.T, server map[string]string, settings ...string) (*harness.Pipeline, *testbed.Database) {
	t.Parallel()
	db := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: server}).NewDatabase(t)
	db.Exec(t, oneTable)
	return harness.New(t, db.Name, db.URL, settings...), db
}

func expect(p *harness.Pipeline, want ...string) {
	p.T.Helper()
	if got := harness.Summary(p.Next()); got != strings.Join(want, "\n") {
		p.T.Fatalf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

func says(t testing.TB, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

// burn writes about so many megabytes of WAL that holds no captured change.
func burn(t *testing.T, db *testbed.Database, megabytes int) {
	db.Exec(t, "SELECT count(pg_logical_emit_message(true, 'noise', repeat('x', 1000000))) FROM generate_series(1, $1::int)", megabytes)
}
