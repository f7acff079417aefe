package format

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const notes = `CREATE TABLE t (id int PRIMARY KEY, note text);`

func TestTheSourceBlockStatesWhatPostgresDoes(t *testing.T) {
	t.Parallel()
	r := start(t, notes)
	began := time.Now()
	xid := testbed.Value[int64](t, r.db, `INSERT INTO t VALUES (1, 'a') RETURNING xmin::text::bigint`)
	ended := time.Now()
	lsn := testbed.Value[int64](t, r.db, `SELECT (lsn - '0/0')::bigint FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1', 'publication_names', 'shop')
		WHERE get_byte(data, 0) = ascii('I')`, r.db.Name)
	event := r.after()[0].Event
	s := event.Source
	if s.TxID != xid || s.LSN != lsn || s.Database != r.db.Name || !regexp.MustCompile(fmt.Sprintf(`^\["\d+","%d"\]$`, lsn)).MatchString(s.Sequence) {
		t.Errorf("got %+v, want the transaction %d at %d", s, xid, lsn)
	}
	if s.UnixMicro < began.UnixMicro() || s.UnixMicro > ended.UnixMicro() || s.UnixMilli != s.UnixMicro/1000 || s.UnixNano != s.UnixMicro*1000 || event.UnixNano < ended.UnixNano() {
		t.Errorf("the times are wrong: %+v", event)
	}
}

func TestAReplicationOriginIsNamedOnItsOwnTransactionOnly(t *testing.T) {
	t.Parallel()
	r := start(t, notes)
	conn, err := r.db.Pool.Acquire(t.Context())
	testbed.Must(t, err)
	defer conn.Release()
	for _, sql := range []string{
		fmt.Sprintf(`SELECT pg_replication_origin_create('%s'), pg_replication_origin_session_setup('%[1]s')`, r.db.Name),
		`SELECT pg_replication_origin_xact_setup('0/FF', now()); INSERT INTO t VALUES (1)`,
		`SELECT pg_replication_origin_session_reset()`, `INSERT INTO t VALUES (2)`,
	} {
		_, err := conn.Exec(t.Context(), sql)
		testbed.Must(t, err)
	}
	want(t, r.after(), func(r harness.Record) string {
		return string(regexp.MustCompile(`"origin":.*?,.*?,`).Find(r.Value))
	}, `"origin":"`+r.db.Name+`","origin_lsn":255,`, `"origin":null,"origin_lsn":null,`)
}

func TestTopicsJoinAndCleanTheirParts(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE SCHEMA "Odd s"; CREATE TABLE "Odd s"."a""🚣" ("k""" int PRIMARY KEY)`, "TABLES=*", "TOPIC_PREFIX=dock", "TOPIC_DELIMITER=-")
	want(t, r.after(`INSERT INTO "Odd s"."a""🚣" VALUES (1)`), func(r harness.Record) string {
		return fmt.Sprint(r.Topic, "|", r.Event.Source.Name, "|", r.Event.Source.Table, "|", change(r))
	}, `dock-Odd_s-a___|dock|a"🚣|c {"k\"":1} - {"k\"":1}`)
}

func TestHeartbeatsKeepTheirInterval(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "HEARTBEAT_INTERVAL_MS=3600000")
	topic := func(r harness.Record) string { return r.Topic + " " + string(r.Key) }
	want(t, r.after(), topic, `__debezium-heartbeat.shop {"serverName":"shop"}`)
	want(t, r.after(), topic)
	r.Change("HEARTBEAT_INTERVAL_MS=1", "TOPIC_HEARTBEAT_PREFIX=pulse")
	want(t, r.after()[:1], topic, `pulse.shop {"serverName":"shop"}`)
}

func TestSkippedOperationsAreLeftOut(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "SKIPPED_OPERATIONS=u,t", "TOMBSTONES_ON_DELETE=true")
	const all = `INSERT INTO t VALUES (1); UPDATE t SET note = 'a'; DELETE FROM t; TRUNCATE t`
	op := func(r harness.Record) string { return string(r.Event.Op) + "." }
	want(t, r.after(all), op, "c.", "d.", ".")
	r.Change("SKIPPED_OPERATIONS=c,d")
	want(t, r.after(all), op, "u.", "t.")
}

func transactionOf(r harness.Record) string {
	if block := r.Event.Transaction; block != nil {
		return fmt.Sprintf("%s %s %d %d", r.Event.Op, r.Event.Source.Table, block.TotalOrder, block.DataCollectionOrder)
	}
	return r.Topic + regexp.MustCompile(`"id":"\d+:\d+",|,"ts_ms":\d+`).ReplaceAllString(" "+string(r.Value), "")
}

const beginMarker = `shop.transaction {"status":"BEGIN","event_count":null,"data_collections":null}`

func TestTransactionMetadataCountsEventsByTable(t *testing.T) {
	t.Parallel()
	r := start(t, notes+`CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE other (id int)`, "TABLES=public.t,public.u", "PROVIDE_TRANSACTION_METADATA=true", "TOMBSTONES_ON_DELETE=true")
	records := r.after(`INSERT INTO other VALUES (1)`, `INSERT INTO t VALUES (1); INSERT INTO u VALUES (1); UPDATE t SET id = 2`)
	want(t, records, transactionOf, beginMarker, "c t 1 1", "c u 2 1", "d t 3 2", "shop.public.t null", "c t 4 3",
		`shop.transaction {"status":"END","event_count":4,"data_collections":[{"data_collection":"public.t","event_count":3},{"data_collection":"public.u","event_count":1}]}`)
	first := records[1].Event
	if first.Transaction.ID != fmt.Sprint(first.Source.TxID, ":", first.Source.LSN) || !strings.HasPrefix(string(records[6].Key), fmt.Sprintf(`{"id":"%d:`, first.Source.TxID)) {
		t.Errorf("the ids are %s and %s", first.Transaction.ID, records[6].Key)
	}
}

func TestTransactionMetadataCountsOnWhenResumedInTheMiddle(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE TABLE t (id int PRIMARY KEY, n numeric)`, "PROVIDE_TRANSACTION_METADATA=true", "DECIMAL_HANDLING_MODE=precise")
	r.exec(`INSERT INTO t VALUES (1, 1); UPDATE t SET id = 2; TRUNCATE t; INSERT INTO t VALUES (3, 'NaN'), (4, 4)`)
	r.Fails(1, "poll", "ROWFERRY_DECIMAL_HANDLING_MODE")
	want(t, r.Records(), transactionOf, beginMarker, "c t 1 1", "d t 2 2", "c t 3 3", "t t 4 4")
	r.Change("DECIMAL_HANDLING_MODE=")
	want(t, r.after()[5:], transactionOf, "c t 5 5", "c t 6 6",
		`shop.transaction {"status":"END","event_count":6,"data_collections":[{"data_collection":"public.t","event_count":6}]}`)
}

func TestALargeSavepointRollbackKeepsTheRestOfItsTransaction(t *testing.T) {
	t.Parallel()
	r := start(t, notes)
	// The smallest decoding memory makes these rows spill to disk.
	r.exec(`ALTER DATABASE ` + r.db.Name + ` SET logical_decoding_work_mem = '64kB'`)
	want(t, r.after(`BEGIN; INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t SELECT generate_series(10, 10000); ROLLBACK TO s; INSERT INTO t VALUES (2); COMMIT`),
		newRow, `{"id":1,"note":null}`, `{"id":2,"note":null}`)
}

func TestTruncateGivesAnEventForEachTable(t *testing.T) {
	t.Parallel()
	r := start(t, notes+`CREATE TABLE u (id int PRIMARY KEY REFERENCES t)`)
	records := r.after(`TRUNCATE t CASCADE`)
	want(t, records, func(r harness.Record) string { return r.Topic + " " + change(r) }, "shop.public.t t - - -", "shop.public.u t - - -")
	if records[0].Event.Source.Position >= records[1].Event.Source.Position {
		t.Error("the positions do not rise")
	}
}

func TestTruncateArrivesBetweenItsNeighboursOnAShufflingStream(t *testing.T) {
	t.Parallel()
	r := prepare(t, notes+`CREATE TABLE u (LIKE t INCLUDING ALL)`)
	r.OnAWS(testbed.AWSOptions{Seed: 1})
	r.setUp().AWS.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true, FailShare: 0.1, Latency: 5 * time.Millisecond})
	const fill = `INSERT INTO t SELECT generate_series(1, 100); INSERT INTO u TABLE t;`
	records := r.after(fill+`TRUNCATE t, u;`+fill, `TRUNCATE t, u`, fill)
	if len(records) != 604 {
		t.Fatalf("got %d records", len(records))
	}
	for i, truncate := range records {
		for j, other := range records {
			if truncate.Event.Op == events.OpTruncate && (j < i) != (other.Event.Source.Position < truncate.Event.Source.Position) {
				t.Fatalf("record %d is on the wrong side of the truncation at %d", j, i)
			}
		}
	}
}
