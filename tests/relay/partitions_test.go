package relay

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// The second partition has its columns in another order.
const keylessParent = `CREATE TABLE log (n int, v text) PARTITION BY LIST (n); CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
	CREATE TABLE log_2 (v text, gone int, n int); ALTER TABLE log_2 DROP gone; ALTER TABLE log ATTACH PARTITION log_2 FOR VALUES IN (2);
	ALTER TABLE log REPLICA IDENTITY FULL; ALTER TABLE log_1 REPLICA IDENTITY FULL; ALTER TABLE log_2 REPLICA IDENTITY FULL;`

const thirdPartition = "CREATE TABLE log_3 PARTITION OF log FOR VALUES IN (3);"

func partitioned(t *testing.T, settings ...string) (*harness.Pipeline, *testbed.Database) {
	t.Parallel()
	p, db := harness.OnPostgres(t, keylessParent, settings...)
	return p.Ready(), db
}

// expectRows drains the pipeline, and compares each new event's operation, table, and old and new row.
func expectRows(p *harness.Pipeline, want ...string) {
	p.T.Helper()
	var got []string
	for _, r := range p.Next() {
		e := r.Event
		got = append(got, strings.Join(strings.Fields(strings.ReplaceAll(strings.Join([]string{string(e.Op), e.Source.Table, string(e.Before), string(e.After)}, " "), " null", "")), " "))
	}
	if got, want := strings.Join(got, "\n"), strings.Join(want, "\n"); got != want {
		p.T.Fatalf("got:\n%s\nwant:\n%s", got, want)
	}
}

func fix(p *harness.Pipeline, db *testbed.Database, check string) {
	p.T.Helper()
	p.Fix(check, true, func(sql string) { db.Exec(p.T, sql) }, nil)
}

func TestANewPartitionWithoutAnIdentityTakesTheApplicationsWrites(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, thirdPartition+"INSERT INTO log VALUES (1, 'a'), (2, 'b'), (3, 'c'); UPDATE log SET v = upper(v)")
	if o := p.Must("poll"); !o.Warns("not published yet: public.log_3") || o.Warns("refuses the application's UPDATE") {
		t.Fatal(o.Warnings)
	}
	expectRows(p, `c log {"n":1,"v":"a"}`, `c log {"n":2,"v":"b"}`, `u log {"n":1,"v":"a"} {"n":1,"v":"A"}`, `u log {"n":2,"v":"b"} {"n":2,"v":"B"}`)
	p.Must("setup")
	db.Exec(t, "UPDATE log_3 SET v = 'C'")

	fix(p, db, "no-replica-identity")
	fix(p, db, "table-not-captured")
	expectRows(p, `r log {"n":1,"v":"A"}`, `r log {"n":2,"v":"B"}`, `r log {"n":3,"v":"C"}`)
	db.Exec(t, "DELETE FROM log WHERE n = 3; DROP TABLE log_3")
	expectRows(p, `d log {"n":3,"v":"C"}`)
	versions := map[string]bool{}
	for _, r := range p.Records() {
		versions[r.Topic+r.Event.Source.SchemaVersion] = true
	}
	if len(versions) != 1 {
		t.Errorf("the partitions' events differ in shape: %v", versions)
	}
}

func TestAPublishedPartitionThatLosesItsIdentityIsWarnedOf(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, thirdPartition+"ALTER TABLE log_2 REPLICA IDENTITY NOTHING; INSERT INTO log VALUES (1, 'a')")
	if o := p.Must("poll"); !o.Warns("public.log_2 has no replica identity, so Postgres refuses") || !o.Warns("put public.log in ROWFERRY_TABLES_EXCLUDE") {
		t.Fatal(o.Warnings)
	}
}

func TestAnEmptyPartitionCostsNoSnapshot(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, "INSERT INTO log VALUES (1, 'a');"+thirdPartition+"ALTER TABLE log_3 REPLICA IDENTITY FULL")
	p.Must("setup")
	db.Exec(t, "UPDATE log SET n = 3")
	expectRows(p, `c log {"n":1,"v":"a"}`, `d log {"n":1,"v":"a"}`, `c log {"n":3,"v":"a"}`)

	// Whoever else publishes one, nothing shows what it held by then.
	db.Exec(t, "CREATE TABLE log_4 PARTITION OF log FOR VALUES IN (4); ALTER TABLE log_4 REPLICA IDENTITY FULL; INSERT INTO log VALUES (4, 'd')")
	db.Exec(t, p.Must("setup", "--print").Stdout)
	expectRows(p, `r log {"n":3,"v":"a"}`, `r log {"n":4,"v":"d"}`)

	db.Exec(t, "ALTER PUBLICATION "+db.Name+" DROP TABLE log_4; ALTER PUBLICATION "+db.Name+" ADD TABLE log_4")
	p.Fails(1, "poll", "changes may be missing", "public.log_4")
	p.Must("recover")
	expectRows(p, `r log {"n":3,"v":"a"}`, `r log {"n":4,"v":"d"}`)
}

func TestOnlyAWholeTablesTruncateIsOne(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, "TRUNCATE log; INSERT INTO log VALUES (1, 'a'), (2, 'b')")
	expectRows(p, "t log", `c log {"n":1,"v":"a"}`, `c log {"n":2,"v":"b"}`)
	db.Exec(t, "TRUNCATE log_1")
	expectRows(p)
	var records []events.Snapshot
	if testbed.Must(t, poller.Load(t.Context(), p.Store, events.SnapshotsKey(p.Name, "public", "log"), &records)); len(records) != 2 || len(records[1].Scope) != 1 {
		t.Errorf("the records are %+v", records)
	}
	// A partition that is published later was not there to be truncated.
	db.Exec(t, "TRUNCATE log;"+thirdPartition+"ALTER TABLE log_3 REPLICA IDENTITY FULL")
	p.Must("setup")
	expectRows(p, "t log")
}

func TestADetachedPartitionIsNoLongerItsParents(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, "INSERT INTO log VALUES (1, 'a'); ALTER TABLE log DETACH PARTITION log_2; INSERT INTO log_2 VALUES ('astray', 2)")
	// The log does not say when it was detached, so a snapshot corrects what may have come after.
	expectRows(p, `c log {"n":1,"v":"a"}`, `c log {"n":2,"v":"astray"}`, `r log {"n":1,"v":"a"}`)
	db.Exec(t, "INSERT INTO log_2 VALUES ('later', 2)")
	expectRows(p)
	fix(p, db, "table-not-captured")
	expectRows(p, `r log_2 {"v":"astray","n":2}`, `r log_2 {"v":"later","n":2}`)
}

func TestAParentWhosePartitionsHaveKeysIsCaptured(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, `CREATE TABLE log (n int, v text, secret text) PARTITION BY LIST (n); CREATE TABLE middle PARTITION OF log FOR VALUES IN (1) PARTITION BY LIST (n);
		CREATE TABLE log_1 PARTITION OF middle (PRIMARY KEY (n)) DEFAULT`, `COLUMN_EXCLUDE_LIST=public\.log\.secret`)
	run := linger(p.Ready(), db)
	db.Exec(t, thirdPartition+"INSERT INTO log VALUES (1, 'a', 's'), (3, 'c', 's'); UPDATE log SET v = 'b'")
	awaitRecords(p, 2)
	db.Exec(t, "ALTER TABLE log RENAME secret TO open; DELETE FROM log WHERE n = 3; UPDATE log SET v = 'c'")
	awaitRecords(p, 3)
	end(t, run)
	expectRows(p, `c log {"n":1,"v":"a"}`, `u log {"n":1,"v":"b"}`, `u log {"n":1,"v":"c"}`)
}

// publishThroughTheRoot makes the pipeline one that an earlier release set up.
func publishThroughTheRoot(p *harness.Pipeline, db *testbed.Database) {
	db.Exec(p.T, "ALTER PUBLICATION "+db.Name+" SET TABLE ONLY log")
	p.EditState(func(state map[string]any) {
		state["tables"].([]any)[0].(map[string]any)["binding"] = testbed.Value[string](p.T, db, "SELECT oid::text FROM pg_publication_rel")
		delete(state["source"].(map[string]any), "partitions")
	})
}

func TestSetupRepairsAPipelineThatPublishesAKeylessParent(t *testing.T) {
	p, db := partitioned(t)
	publishThroughTheRoot(p, db)
	db.Exec(t, "INSERT INTO log VALUES (2, 'before')")
	if o := p.Must("poll"); !o.Warns("a new partition of public.log") {
		t.Fatal(o.Warnings)
	}
	db.Exec(t, "INSERT INTO log VALUES (2, 'unread');"+thirdPartition)
	open := begin(t, db, "INSERT INTO log VALUES (2, 'open')")
	fix(p, db, "keyless-parent")
	_, err := open.Exec(t.Context(), "INSERT INTO log VALUES (2, 'still open')")
	testbed.Must(t, err)
	testbed.Must(t, open.Commit(t.Context()))
	db.Exec(t, "UPDATE log_3 SET v = ''; INSERT INTO log VALUES (1, 'after')")
	expectRows(p, `c log {"n":2,"v":"before"}`, `c log {"n":2,"v":"unread"}`, `c log {"n":2,"v":"open"}`, `c log {"n":2,"v":"still open"}`, `c log {"n":1,"v":"after"}`)
}

func TestDoctorRepairsAKeylessParentInTheDBAsPublication(t *testing.T) {
	p, db := partitioned(t)
	publishThroughTheRoot(p, db)
	db.Exec(t, "COMMENT ON PUBLICATION "+db.Name+" IS NULL; INSERT INTO log VALUES (1, 'a')")
	p.Must("setup")
	p.Next()
	fix(p, db, "keyless-parent")
	db.Exec(t, thirdPartition+"UPDATE log_3 SET v = ''")
	expectRows(p, `r log {"n":1,"v":"a"}`)
}

func TestAParentThatGainsAKeyIsPublishedWhole(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, "INSERT INTO log VALUES (2, 'b'); ALTER TABLE log ADD PRIMARY KEY (n)")
	p.Must("setup")
	db.Exec(t, thirdPartition+"INSERT INTO log VALUES (3, 'c')")
	expect(p, `c log {"n":2}`, `c log {"n":3}`, `r log {"n":2}`, `r log {"n":3}`) // Consumers need the rows under their new key.
}

func TestExcludingAParentEndsItsCapture(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, oneTable+";"+thirdPartition)
	if o := p.Set("TABLES_EXCLUDE=public.log_3").Must("setup"); o.Warns("refuses the application's UPDATE") || !o.Warns("cannot leave out") {
		t.Error(o.Warnings)
	}
	p.Set("TABLES_EXCLUDE=public.log").Must("setup")
	p.Next()
	db.Exec(t, "INSERT INTO log VALUES (1, 'a'); INSERT INTO t VALUES (1)")
	expect(p, `c t {"id":1}`)
}

func TestAPipelineOfPartitionsOutlivesItsState(t *testing.T) {
	p, db := partitioned(t)
	db.Exec(t, "INSERT INTO log VALUES (2, 'b')")
	p.DeleteState()
	expectRows(p, `c log {"n":2,"v":"b"}`)
}
