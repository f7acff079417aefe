package relay

import (
	"syscall"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func expectNothingLeft(t *testing.T, p *harness.Pipeline, db *testbed.Database, wantPublications int) {
	t.Helper()
	if slots, publications, state := slots(t, db), publications(t, db), p.State(); len(slots) > 0 || len(publications) != wantPublications || state != nil {
		t.Fatalf("setup left the slots %v, the publications %v and the state %.300v", slots, publications, state)
	}
}

func TestASetupThatEndsWhileItMakesTheSlotLeavesNothing(t *testing.T) {
	t.Parallel()
	db := testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t)
	db.Exec(t, oneTable+"; CREATE TABLE u (id int PRIMARY KEY)")
	p := harness.New(t, db.Name, db.URL)
	open := begin(t, db, "INSERT INTO t VALUES (1)")
	interrupt := func() {
		t.Helper()
		setup := p.Start("setup")
		harness.Eventually(t, "the slot waits for the transaction", func() bool { return len(slots(t, db)) > 0 })
		testbed.Must(t, setup.Process.Signal(syscall.SIGTERM))
		if o := setup.Finish(); o.Code != 1 {
			t.Fatal(o.Code, o.Stderr)
		}
	}
	interrupt()
	expectNothingLeft(t, p, db, 0)

	db.Exec(t, "CREATE PUBLICATION "+db.Name+" FOR TABLE t")
	interrupt()
	expectNothingLeft(t, p, db, 1)
	if tables := testbed.Column[string](t, db, "SELECT tablename FROM pg_publication_tables"); len(tables) != 1 || tables[0] != "t" {
		t.Errorf("the DBA's publication has %v", tables)
	}
	testbed.Must(t, open.Commit(t.Context()))
	p.Must("setup")
	expect(p, `r t {"id":1}`)
}

func TestDoctorForetellsThatASlotCannotBeAdopted(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, oneTable)
	db.Exec(t, "SELECT pg_create_logical_replication_slot($1, 'pgoutput')", db.Name)
	p.Fails(1, "setup", "does not")
	p.Fix("setup-refused", true, nil, func() { db.Exec(t, "SELECT pg_drop_replication_slot($1)", db.Name) })
}
