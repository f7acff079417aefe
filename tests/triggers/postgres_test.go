package triggers

import (
	"fmt"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const everyKind = `CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('calm', 'very rough'); CREATE TYPE berth AS (pier text, since date); CREATE DOMAIN price AS numeric(7,3);
CREATE TABLE kinds (id int PRIMARY KEY, gone int, a bool, b float4, c float8, d numeric, e price, f money, g text, h char(4), i bytea, j bit(10), k date, l timetz, m timestamp(3),
	n timestamptz, o interval, p json, q jsonb, r hstore, s point, t mood, u berth, v tstzrange, w text[], x bytea[], y berth[], z uuid, big text, twice int GENERATED ALWAYS AS (id * 2) STORED);
ALTER TABLE kinds DROP gone;
CREATE TABLE pairs (a int, b text, PRIMARY KEY (b, a)); CREATE TABLE keyless (v text);
CREATE TABLE parted (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
CREATE TABLE low PARTITION OF parted FOR VALUES FROM (0) TO (10);
CREATE TABLE middle PARTITION OF parted FOR VALUES FROM (10) TO (20);
CREATE TABLE high (name text, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION high FOR VALUES FROM (20) TO (30);
CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parted ON DELETE CASCADE);`

const hostileSession = `SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kathmandu'; SET IntervalStyle = sql_standard; SET extra_float_digits = -5; SET bytea_output = escape;
CREATE SCHEMA decoys; CREATE FUNCTION decoys.concat(kinds) RETURNS text LANGUAGE sql AS $$ SELECT '()' $$; CREATE CAST (kinds AS text) WITH FUNCTION decoys.concat;
CREATE FUNCTION decoys.clock_timestamp() RETURNS timestamptz LANGUAGE sql AS $$ SELECT to_timestamp(1 / 0) $$;
SET search_path = decoys, pg_catalog, public;`

const workload = `INSERT INTO kinds VALUES (1, true, 16777216, 3.141592653589793, 1e25, 1.5, -12.34, E'a"\\\n,()é🚣', 'ab', '\x00ff5c22', '1000000001', '4713-01-01 BC', '01:00:00.5+03:30',
	'2031-02-03 04:05:06.7', '2031-02-03 04:05:06.7+00', '14 months -3 days -00:00:00.25', '{"a" : null}', 'null', 'a=>NULL, "b\""=>1', '(1,2)', 'very rough', '("a b",2031-02-03)',
	'[2031-02-03 04:00+02,)', '{{"a,\"",NULL},{"NULL",""}}', '{"\\x01"}', '{"(a,)"}', '00000000-0000-0000-0000-0000000000AB', (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n));
INSERT INTO kinds (id, g, u) VALUES (2, '', '(,)'), (3, NULL, NULL);
UPDATE kinds SET a = false; UPDATE kinds SET id = 4 WHERE id = 1; DELETE FROM kinds WHERE id = 3;
INSERT INTO pairs VALUES (1, 'x'); INSERT INTO pairs VALUES (1, 'x'), (2, 'y') ON CONFLICT (b, a) DO UPDATE SET a = 5;
INSERT INTO keyless VALUES (NULL), (''); UPDATE keyless SET v = 'v' WHERE v = ''; TRUNCATE keyless, pairs;
INSERT INTO parted VALUES (1, 'a'), (2, 'b'), (3, 'c'); INSERT INTO high VALUES ('direct', 21); UPDATE high SET name = 'changed';
UPDATE parted SET id = 11 WHERE id = 1; UPDATE parted SET id = 22 WHERE id = 2; UPDATE parted SET id = 4 WHERE id = 22; UPDATE parted SET id = 5 WHERE id = 4;
INSERT INTO child VALUES (1, 3); DELETE FROM parted WHERE id = 3;
SET session_replication_role = replica; INSERT INTO parted VALUES (12, 'replicated');`

func TestOneWorkloadGivesTheSameEventsThroughTriggersAsThroughTheLog(t *testing.T) {
	t.Parallel()
	r := inPostgres(t, testbed.NewDatabase(t))
	r.exec(everyKind)
	for _, table := range strings.Fields("kinds pairs keyless parted low middle high child") {
		r.exec("ALTER TABLE " + table + " REPLICA IDENTITY FULL") // for the log's old rows
	}
	const generated = `COLUMN_EXCLUDE_LIST=public\.kinds\.twice` // The log has no old value of it.
	r.Set(generated).Ready()
	log := harness.New(t, r.Name+"_log", r.suite.URL, "TOPIC_PREFIX="+r.Name, generated).Ready()
	r.exec(hostileSession + workload)
	describe := func(records []harness.Record) (all []string) {
		for _, record := range records {
			e := record.Event
			all = append(all, fmt.Sprintf("%s %s %s %s %s %s", record.Topic, e.Op, record.Key, e.Before, e.After, e.Source.SchemaVersion))
		}
		return all
	}
	want := describe(log.Next())
	same(t, 35, len(want))
	same(t, want, describe(r.Next()))
	for _, p := range []*harness.Pipeline{r.Pipeline, log} {
		p.Must("snapshot", "public.kinds", "--wait")
	}
	same(t, describe(log.Next()), describe(r.Next()))
}

func TestSchemaChangesNeedNoStepOnPostgres(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items+"; CREATE TABLE other (id int PRIMARY KEY)", "SNAPSHOT=never")
	old := r.begin("SELECT 1") // Its snapshot is older than every change below.
	for _, statement := range []string{
		"INSERT INTO items VALUES (1, 'seven')",
		"ALTER TABLE items ADD size int", "INSERT INTO items VALUES (2, 'b', NULL)",
		"ALTER TABLE items ALTER name TYPE int USING 7, ALTER size TYPE int USING 0, ALTER size SET NOT NULL", "INSERT INTO items VALUES (3, 7, 1)",
		"ALTER TABLE items RENAME id TO number", "ALTER TABLE items DROP name, ADD price numeric(4,1)", "INSERT INTO items VALUES (4, 1, 2)",
	} {
		r.exec(statement)
	}
	r.in(old, "INSERT INTO items VALUES (5, 1, 2)")
	testbed.Must(t, old.Commit())
	r.exec("ALTER TABLE items RENAME TO goods; INSERT INTO other VALUES (1); DROP TABLE other")
	records := r.expect(`c {"id":1} {"id":1,"name":"seven"}`, `c {"id":2} {"id":2,"name":"b","size":null}`, `c {"id":3} {"id":3,"name":7,"size":1}`,
		`c {"number":4} {"number":4,"size":1,"price":"2.0"}`, `c {"number":5} {"number":5,"size":1,"price":"2.0"}`, `c {"id":1} {"id":1}`)
	same(t, records[3].Event.Source.SchemaVersion, records[4].Event.Source.SchemaVersion)
	same(t, "goods", records[4].Event.Source.Table)
}

func TestAHiddenColumnStaysHiddenThroughARenameOnPostgres(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items, `COLUMN_EXCLUDE_LIST=public\.items\.(name|secret)`)
	r.exec("ALTER TABLE items RENAME name TO label; ALTER TABLE items ADD secret text")
	r.exec("INSERT INTO items VALUES (1, 'a', 'b')")
	r.exec("ALTER TABLE items RENAME secret TO open; INSERT INTO items VALUES (2, 'a', 'b')")
	r.Must("snapshot", "public.items", "--where", "id = 2", "--wait")
	r.expect(`c {"id":1} {"id":1}`, `c {"id":2} {"id":2}`, `r {"id":2} {"id":2}`)
}

func TestPartitionsComeAndGoButMustKeepTheirTriggers(t *testing.T) {
	t.Parallel()
	r := onPostgres(t).ready(items + " PARTITION BY LIST (id); CREATE TABLE one PARTITION OF items FOR VALUES IN (1)")
	r.exec("CREATE TABLE two PARTITION OF items FOR VALUES IN (2); DROP TABLE one")
	r.exec("INSERT INTO two VALUES (2, 'b')")
	r.expect(`c {"id":2} {"id":2,"name":"b"}`)
	r.exec(fmt.Sprintf("ALTER TABLE two DISABLE TRIGGER %s_capture_insert; ALTER TABLE two ENABLE ALWAYS TRIGGER %[1]s_capture_insert", r.Name))
	r.Fails(1, "poll", "disabled or dropped")
	r.Must("recover")
	r.expect(`r {"id":2} {"id":2,"name":"b"}`)
	r.exec("DROP TABLE items")
}

func TestAnotherRolesSchemaIsNotGivenTheWriters(t *testing.T) {
	t.Parallel()
	r := onPostgres(t)
	stranger, _, _ := r.account("stranger")
	r.exec(fmt.Sprintf("%s; CREATE SCHEMA %s_capture AUTHORIZATION %s", items, r.Name, stranger))
	r.Fails(1, "setup", "is not rowferry's")
	r.exec(fmt.Sprintf("COMMENT ON SCHEMA %s_capture IS 'Made by rowferry, whose teardown command drops it.'", r.Name))
	r.Fails(1, "setup", "belongs to a role without rights")
}
