package format

import (
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
)

func TestFlatteningHandlesDeletesInEveryMode(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "UNWRAP_TABLES=public.t", "TOMBSTONES_ON_DELETE=true")
	const (
		life      = `INSERT INTO t VALUES (1, 'a'); DELETE FROM t`
		plain     = `{"id":1} {"id":1,"note":"a"}`
		live      = `{"id":1} {"id":1,"note":"a","__deleted":"false"}`
		deleted   = `{"id":1} {"id":1,"note":null,"__deleted":"true"}`
		tombstone = `{"id":1} null`
	)
	for mode, lines := range map[string][]string{
		"": {live, deleted}, "rewrite-with-tombstone": {live, deleted, tombstone},
		"tombstone": {plain, tombstone}, "delete-to-tombstone": {plain, tombstone}, "drop": {plain},
	} {
		r.Change("UNWRAP_DELETE_TOMBSTONE_HANDLING_MODE=" + mode)
		want(t, r.after(life), change, lines...)
	}
	r.Change("UNWRAP_DELETE_TOMBSTONE_HANDLING_MODE=tombstone", "SCHEMAS_ENABLE=true")
	records := r.after(life)
	if checkSchemas(t, records); decode[wrapped](t, records[1].Value).Schema == nil {
		t.Error("the null value lost its schema")
	}
	want(t, r.after(`TRUNCATE t`), change)
	r.wantWarning("public.t was truncated")
}

func TestFlatteningIsChosenByTableAndAddsFields(t *testing.T) {
	t.Parallel()
	r := prepare(t, notes+`CREATE TABLE history (LIKE t INCLUDING ALL)`, "UNWRAP_TABLES=public.*", "UNWRAP_TABLES_EXCLUDE=public.histry")
	r.Fails(2, "setup", "histry")
	r.Set("UNWRAP_TABLES_EXCLUDE=public.history", "UNWRAP_ADD_FIELDS=colour").Fails(2, "setup", "colour")
	r.Set("UNWRAP_ADD_FIELDS=op:deleted").Fails(2, "setup", "two fields")
	r.Set("UNWRAP_ADD_FIELDS=op,source.schema,table:from,total_order", "UNWRAP_ADD_HEADERS=op,total_order", "UNWRAP_ADD_HEADERS_PREFIX=h_")
	records := r.setUp().after(`INSERT INTO t VALUES (1, 'a b'); INSERT INTO history TABLE t`)
	want(t, records[:1], message,
		`shop.public.t {"id":1} {"id":1,"note":"a b","__deleted":"false","__op":"c","__source_schema":"public","__from":"t","__total_order":null} map[h_op:c]`)
	want(t, records[1:], change, `c {"id":1} - {"id":1,"note":"a b"}`)

	r.Change("UNWRAP_ADD_FIELDS=op", "UNWRAP_ADD_HEADERS=", "UNWRAP_ROUTE_BY_FIELD=note")
	want(t, r.snapshot("public.t"), message, `a_b {"id":1} {"id":1,"note":"a b","__deleted":"false","__op":"r"}`)
	r.exec(`DELETE FROM t`)
	r.Fails(1, "poll", "picks the topic")
}

const outbox = `CREATE TABLE outbox (id int PRIMARY KEY, aggregatetype text, aggregateid text, kind text, payload jsonb);`

func TestTheOutboxRoutesInsertsOnly(t *testing.T) {
	t.Parallel()
	r := start(t, outbox, "OUTBOX_TABLES=public.outbox", "TOMBSTONES_ON_DELETE=true")
	const send = `INSERT INTO outbox VALUES (1, 'boat', 'b7', 'sold', '{"a": 1}'), (2, 'boat', NULL, NULL, NULL); DELETE FROM outbox; TRUNCATE outbox`
	want(t, r.after(send), message, `outbox.event.boat "b7" "{\"a\": 1}" map[id:1]`, `outbox.event.boat null null map[id:2]`)
	r.wantNoWarning()

	r.Change("OUTBOX_TABLE_EXPAND_JSON_PAYLOAD=true", "OUTBOX_TABLE_FIELDS_ADDITIONAL_PLACEMENT=kind:header:type,kind:envelope",
		"OUTBOX_ROUTE_TOPIC_REPLACEMENT=${routedByValue}s", "OUTBOX_TABLE_FIELD_EVENT_KEY=id")
	const first = `boats 1 {"payload":{"a":1},"kind":"sold"} map[id:1 type:sold]`
	want(t, r.after(send), message, first, `boats 2 {"payload":null,"kind":null} map[id:2]`)
	r.Change("OUTBOX_ROUTE_TOMBSTONE_ON_EMPTY_PAYLOAD=true")
	want(t, r.after(send), message, first, `boats 2 null map[id:2]`)

	r.after(`INSERT INTO outbox VALUES (1, 'boat')`)
	r.exec(`UPDATE outbox SET kind = 'x'`)
	r.Change("OUTBOX_TABLE_OP_INVALID_BEHAVIOR=fatal").Fails(1, "poll", "an outbox row was updated")
	r.Change("OUTBOX_TABLE_OP_INVALID_BEHAVIOR=")
	want(t, r.after(), message)
	r.wantWarning("only inserts are published")
	r.Set("OUTBOX_ROUTE_BY_FIELD=nothing").Fails(2, "setup", "nothing")
	r.Set("OUTBOX_ROUTE_BY_FIELD=", "OUTBOX_TABLE_FIELD_EVENT_KEY=nowhere").Fails(2, "setup", `names the column "nowhere"`)
}

func TestATransformFollowsARenamedTable(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "UNWRAP_TABLES=public.t")
	want(t, r.after(`ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1)`), func(r harness.Record) string { return r.Topic + " " + string(r.Value) },
		`shop.public.u {"id":1,"note":null,"__deleted":"false"}`)
}
