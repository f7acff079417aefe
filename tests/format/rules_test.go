package format

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func hashed(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte("pepper"+text))) }

// secret is in every value that a rule hides.
const secret = "hunter2"

func (r *rig) wantNoLeak() {
	r.T.Helper()
	for _, record := range r.Records() {
		if text := message(record); strings.Contains(text, secret) {
			r.T.Fatalf("a hidden value leaked: %.300s", text)
		}
	}
}

func TestRulesApplyToRowsKeysHeadersAndSnapshots(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE TABLE t (id varchar(10) PRIMARY KEY, gone int, masked text, short varchar(8), cut text, raw bytea); ALTER TABLE t REPLICA IDENTITY FULL`,
		`COLUMN_EXCLUDE_LIST=PUBLIC\.t\.gone`, "COLUMN_MASK_WITH_3_CHARS=.*masked", "COLUMN_MASK_HASH_V2_SHA_256=public.t.id,public.t.short", "COLUMN_MASK_SALT=pepper",
		"COLUMN_TRUNCATE_TO_2_CHARS=public.t.(cut|raw|masked)")
	id, next := hashed(secret), hashed(secret+"b")
	full := func(id string) string {
		return `{"id":"` + id + `","masked":"***","short":"` + hashed(secret)[:8] + `","cut":"é","raw":"AQI="}`
	}
	records := r.after(`INSERT INTO t VALUES ('hunter2', 1, 'hunter2', 'hunter2', 'é🚣hunter2', '\x010203'); UPDATE t SET id = 'hunter2b'`)
	want(t, append(records, r.snapshot("public.t")...), change,
		`c {"id":"`+id+`"} - `+full(id), `d {"id":"`+id+`"} `+full(id)+" -", `c {"id":"`+next+`"} - `+full(next), `r {"id":"`+next+`"} - `+full(next))
	want(t, r.after(`INSERT INTO t VALUES ('')`), newRow, `{"id":"`+hashed("")+`","masked":"***","short":null,"cut":null,"raw":null}`)
	r.wantNoLeak()
	if bytes.Contains(r.stored(r.Name), []byte("pepper")) {
		t.Error("the state holds the salt")
	}
}

func TestTheFirstKindOfHashIsOverJavasSerialForm(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "COLUMN_MASK_HASH_SHA_256_WITH_SALT_pepper=public.t.note")
	want(t, r.after(`INSERT INTO t VALUES (1, 'é')`), newRow, `{"id":1,"note":"`+hashed("\xac\xed\x00\x05\x74\x00\x02é")+`"}`)
}

func TestAnIncludeListPublishesNothingElse(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "COLUMN_INCLUDE_LIST=public.t.id,public.t.note")
	want(t, r.after(`ALTER TABLE t ADD more text; INSERT INTO t VALUES (1, 'a', 'hunter2')`), newRow, `{"id":1,"note":"a"}`)
	r.exec(`ALTER TABLE t RENAME note TO remark`, `INSERT INTO t VALUES (2, 'b', 'hunter2')`)
	r.Fails(2, "poll", "public.t.note", "matches no column")
}

func TestARuleThatCannotBeHonouredIsAnError(t *testing.T) {
	t.Parallel()
	r := prepare(t, `CREATE TABLE t (id text PRIMARY KEY, note text, n int, doc jsonb, tags text[])`)
	for setting, phrase := range map[string]string{
		"COLUMN_EXCLUDE_LIST=public.t.note,public.t.nite":         "matches no column",
		"COLUMN_MASK_WITH_3_CHARS=note":                           "matches no column",
		"COLUMN_TRUNCATE_TO_3_CHARS=public.t.doc":                 "cannot apply to its type, jsonb",
		"COLUMN_MASK_HASH_V2_MD5_WITH_SALT_hunter2=public.t.togs": "matches no column",
		"COLUMN_MASK_WITH_3_CHARS=public.t.id":                    "part of the key",
		"COLUMN_TRUNCATE_TO_3_CHARS=public.t.id":                  "part of the key",
		"COLUMN_EXCLUDE_LIST=public.t.id":                         "part of the key",
		"COLUMN_INCLUDE_LIST=public.t.note":                       "part of the key",
		"COLUMN_MASK_HASH_V2_SHA_256=public.t.note":               "has no salt",
		"COLUMN_MASK_WITH_3_CHAR=public.t.note":                   "misspelt",
		"COLUMN_EXCLUDE_LIST=(":                                   "no regular expression",
	} {
		if o := r.Set(setting).Fails(2, "setup", phrase); strings.Contains(o.Stderr, secret) {
			t.Errorf("the error shows the salt: %s", o.Stderr)
		}
		r.Set(setting[:strings.Index(setting, "=")+1])
	}
}

func TestARetypedColumnDoesNotEscapeItsRule(t *testing.T) {
	t.Parallel()
	const retype = `ALTER TABLE t ALTER note TYPE jsonb USING NULL; INSERT INTO t VALUES (1, '"hunter2"')`
	want(t, start(t, notes, "COLUMN_MASK_WITH_3_CHARS=public.t.note").after(retype), newRow, `{"id":1,"note":null}`)

	r := start(t, notes, "COLUMN_TRUNCATE_TO_3_CHARS=public.t.note")
	r.exec(retype)
	r.Fails(2, "poll", "cannot apply to its type")
	r.Change("COLUMN_TRUNCATE_TO_3_CHARS=", "COLUMN_EXCLUDE_LIST=public.t.note")
	want(t, r.after(), newRow, `{"id":1}`)
}

func TestAMisspeltRuleStopsASnapshotOfAQuietDatabase(t *testing.T) {
	t.Parallel()
	r := prepareOn(t, testbed.NewPostgres(t, testbed.PostgresOptions{}).NewDatabase(t), notes+`INSERT INTO t VALUES (1, 'hunter2')`).setUp()
	r.after()
	r.Set("COLUMN_MASK_WITH_3_CHARS=public.t.nite").Fails(2, "snapshot public.t", "ROWFERRY_COLUMN_MASK_WITH_3_CHARS")
	r.Fails(2, "setup", "matches no column")
	r.wantNoLeak()
}

func TestHiddenColumnsStayHiddenThroughSchemaChanges(t *testing.T) {
	t.Parallel()
	const (
		insert = `INSERT INTO t VALUES (1, 'open', 'hunter2')`
		rename = `ALTER TABLE t RENAME secret TO s2`
		swap   = `ALTER TABLE t RENAME secret TO x; ALTER TABLE t RENAME note TO secret; ALTER TABLE t RENAME x TO note`
	)
	for name, c := range map[string]struct {
		backlog []string
		row     string
	}{
		"renamed before":        {[]string{rename, insert}, `{"id":1,"note":"open","s2":"***"}`},
		"renamed after":         {[]string{insert, rename}, `{"id":1,"note":"open","secret":"***"}`},
		"renamed twice":         {[]string{rename, insert, `ALTER TABLE t RENAME s2 TO s3; ALTER TABLE t ALTER s3 TYPE varchar`}, `{"id":1,"note":"open","s2":"***"}`},
		"renamed and dropped":   {[]string{rename, insert, `ALTER TABLE t DROP s2`}, `{"id":1,"note":"open","s2":"***"}`},
		"renamed and replaced":  {[]string{rename, `ALTER TABLE t ADD secret text`, insert}, `{"id":1,"note":"open","s2":"***","secret":"***"}`},
		"swapped":               {[]string{swap, insert}, `{"id":1,"secret":"***","note":"***"}`},
		"swapped and back":      {[]string{swap, insert, swap}, `{"id":1,"secret":"***","note":"***"}`},
		"table renamed too":     {[]string{rename, `ALTER TABLE t RENAME TO u; INSERT INTO u VALUES (1, 'open', 'hunter2'); ALTER TABLE u RENAME TO v`}, `{"id":1,"note":"open","s2":"***"}`},
		"table dropped":         {[]string{insert, `DROP TABLE t`}, `{"id":1,"note":"open","secret":"***"}`},
		"in doubt":              {[]string{`ALTER TABLE t DROP note`, rename, `INSERT INTO t VALUES (1, 'hunter2')`, `ALTER TABLE t DROP s2`}, `{"id":1}`},
		"renamed, and no table": {[]string{rename, insert, `DROP TABLE t`}, `{"id":1,"note":"open"}`},
		"only ever in the log": {
			[]string{`ALTER TABLE t ADD new_secret text; INSERT INTO t (id) VALUES (0)`, `ALTER TABLE t RENAME new_secret TO plain`, `INSERT INTO t (id, plain) VALUES (1, 'hunter2')`},
			`{"id":1,"note":null,"secret":"***","plain":"***"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The second table keeps the rule matching, so that only tracing protects the first.
			r := start(t, `CREATE TABLE t (id int PRIMARY KEY, note text, secret text); CREATE TABLE z (id int PRIMARY KEY, secret text)`,
				`COLUMN_MASK_WITH_3_CHARS=public\.[tz]\..*secret`, `COLUMN_TRUNCATE_TO_99_CHARS=public\.t\.note`)
			records := r.after(c.backlog...)
			want(t, records[len(records)-1:], newRow, c.row)
			if !strings.Contains(c.row, "***") {
				r.wantWarning("may be the hidden public.t.secret")
			}
			r.Set("COLUMN_TRUNCATE_TO_99_CHARS=", "COLUMN_REVEAL_LIST=public.t.note")
			r.setUp().snapshot("public.*")
			r.wantNoLeak()
		})
	}
}

func TestARenamedColumnStaysHiddenThroughRecovery(t *testing.T) {
	t.Parallel()
	r := start(t, notes+`CREATE TABLE z (LIKE t INCLUDING ALL)`, "COLUMN_EXCLUDE_LIST=.*note", "ON_GAP=resnapshot")
	r.after(`ALTER TABLE t RENAME note TO remark; INSERT INTO t VALUES (1, 'hunter2')`)
	want(t, r.after(`SELECT pg_drop_replication_slot('`+r.db.Name+`')`), change, `r {"id":1} - {"id":1}`)
}

func TestAnUpdatedRuleCoversTheBacklogUnderTheOldName(t *testing.T) {
	t.Parallel()
	r := start(t, notes, "COLUMN_EXCLUDE_LIST=public.t.note")
	r.exec(`INSERT INTO t VALUES (1, 'hunter2')`, `ALTER TABLE t RENAME note TO remark; ALTER TABLE t ADD note text`)
	r.Change("COLUMN_EXCLUDE_LIST=public.t.remark", "COLUMN_REVEAL_LIST=public.t.note")
	want(t, r.after(), newRow, `{"id":1}`)
}
