package operations

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// encoded is a pipeline on a database that is not in UTF8.
type encoded struct {
	*harness.Pipeline
	db *testbed.Database
	// letter is a character beyond ASCII, and stored is how the database spells it. bad has no character.
	letter, stored, bad string
}

// exec puts the letter in place of each ¤, and the bad bytes in place of each ✗.
func (e encoded) exec(sql string) {
	e.T.Helper()
	conn, err := e.db.Pool.Acquire(e.T.Context())
	testbed.Must(e.T, err)
	defer conn.Release()
	testbed.Must(e.T, conn.Conn().PgConn().Exec(e.T.Context(), strings.NewReplacer("¤", e.stored, "✗", e.bad).Replace(sql)).Close())
}

func (e encoded) spell(text string) string { return strings.ReplaceAll(text, "¤", e.letter) }

func (e encoded) expectRows(table string, want ...string) {
	e.T.Helper()
	var got []string
	for _, record := range e.Next() {
		if record.Event.Source.Table == e.spell(table) {
			got = append(got, string(record.Event.After))
		}
	}
	if got, want := strings.Join(got, "\n"), e.spell(strings.Join(want, "\n")); got != want {
		e.T.Fatalf("got:\n%.2000s\nwant:\n%.2000s", got, want)
	}
}

func (e encoded) skip(o harness.Outcome) {
	e.T.Helper()
	says(e.T, o.Stderr, "table public.t, at position", `column "v"`)
	if strings.Contains(o.Stderr, "private") || !skipHint.MatchString(o.Stderr) {
		e.T.Fatalf("want a position to skip, and no value: %s", o.Stderr)
	}
	e.Must("skip", skipHint.FindStringSubmatch(o.Stderr)[1])
}

func inEachEncoding(t *testing.T, captures []string, test func(t *testing.T, e encoded)) {
	t.Parallel()
	for encoding, e := range map[string]encoded{
		"SQL_ASCII": {letter: "é", stored: "é", bad: "\xe9"},
		"WIN1252":   {letter: "€", stored: "\x80", bad: "\x81"},
		"EUC_JP":    {letter: "舟", stored: "\xbd\xae", bad: "\xa9\xa1"},
	} {
		for _, capture := range captures {
			t.Run(encoding+"/"+capture, func(t *testing.T) {
				t.Parallel()
				e := e
				e.db = testbed.NewEncodedDatabase(t, encoding)
				e.Pipeline = harness.New(t, e.db.Name, e.db.URL, "CAPTURE="+capture)
				test(t, e)
			})
		}
	}
}

var logOnly, logAndTriggers = []string{"log"}, []string{"log", "triggers"}

func TestAChangeWithABadByteCanBeSkipped(t *testing.T) {
	inEachEncoding(t, logAndTriggers, func(_ *testing.T, e encoded) {
		e.exec(oneTable)
		e.Ready()
		e.exec("INSERT INTO t VALUES (1, '¤'), (2, 'private✗'), (3, '¤¤')")
		e.skip(e.Fails(1, "poll"))
		e.expectRows("t", `{"id":1,"v":"¤"}`, `{"id":3,"v":"¤¤"}`)
	})
}

func TestALingeringRunNamesAChangeWithABadByte(t *testing.T) {
	inEachEncoding(t, logOnly, func(t *testing.T, e encoded) {
		e.exec(oneTable)
		e.Ready()
		run := e.Start("poll", "--linger=true", "--budget=100s")
		t.Cleanup(func() { _ = run.Process.Signal(syscall.SIGTERM) })
		harness.Eventually(t, "the run streams", func() bool {
			return testbed.Value[bool](t, e.db, "SELECT EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datname = current_database() AND pg_stat_replication.state <> 'startup')")
		})
		e.exec("INSERT INTO t VALUES (1, '¤')")
		harness.Eventually(t, "the first row arrives", func() bool { return len(e.Records()) == 1 })
		e.exec("INSERT INTO t VALUES (2, 'private✗'), (3, '')")
		e.skip(run.Finish())
		e.Drain()
		if rows := harness.ByArrival(e.Records(), "t"); len(rows) != 2 || rows[`{"id":1}`] != e.spell(`{"id":1,"v":"¤"}`) {
			t.Error(rows)
		}
	})
}

func TestALargeValueWithABadByteIsReadAgain(t *testing.T) {
	inEachEncoding(t, logOnly, func(_ *testing.T, e encoded) {
		e.exec(`CREATE TABLE t (id text PRIMARY KEY, v text, n int); ALTER TABLE t ALTER v SET STORAGE EXTERNAL;
			INSERT INTO t VALUES ('¤', repeat('¤', 3000), 0), ('b', repeat('private✗', 3000), 0)`)
		e.Set("SNAPSHOT=never").Ready()
		e.exec("UPDATE t SET n = 1 WHERE id = 'b'; UPDATE t SET n = 1 WHERE id = '¤'")
		e.skip(e.Fails(1, "poll"))
		e.expectRows("t", `{"id":"¤","v":"`+strings.Repeat("¤", 3000)+`","n":1}`)
	})
}

func TestABadByteStopsOnlyItsOwnTablesSnapshot(t *testing.T) {
	inEachEncoding(t, logAndTriggers, func(t *testing.T, e encoded) {
		e.exec(`CREATE TABLE t (v text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1), ('private✗', 2), ('¤', 3), ('¤¤', 4), ('¤✗', 5);
			CREATE TABLE u (v text PRIMARY KEY); INSERT INTO u VALUES ('¤')`)
		e.Set("CHUNK_ROWS=1").Must("setup")
		var o harness.Outcome
		harness.Eventually(t, "the snapshot says why it fails", func() bool { o = e.Must("poll", "--budget=3s"); return o.Warns("a chunk of public.t failed") })
		if says(t, strings.Join(o.Warnings, " "), "table public.t, at position", `column "v"`); strings.Contains(o.Stdout, "private") {
			t.Errorf("the warning shows the value: %s", o.Stdout)
		}
		harness.Eventually(t, "the other table is copied", func() bool {
			e.Must("poll", "--budget=3s")
			return len(harness.ByArrival(e.Records(), "u")) == 1
		})
		e.Must("snapshot", "--cancel", "public.t")
		// The chunks end at keys with bad bytes, too.
		e.Must("snapshot", "public.t", "--where", e.spell("n = 1 OR v IN ('¤', '¤¤')"), "--wait")
		if rows := harness.ByArrival(e.Records(), "t"); len(rows) != 3 || rows[e.spell(`{"v":"¤¤"}`)] == "" {
			t.Error(rows)
		}
	})
}

func TestABadByteThatIsNotPublishedStopsNothing(t *testing.T) {
	inEachEncoding(t, logAndTriggers, func(t *testing.T, e encoded) {
		e.exec(`CREATE TYPE mood AS ENUM ('¤', '✗');
			CREATE TABLE "t¤" ("k¤" int PRIMARY KEY, m mood, "gone✗" text, masked text, cut text); ALTER TABLE "t¤" ADD gone_too text DEFAULT '✗';
			CREATE SCHEMA aside; CREATE TABLE aside."other✗" (v text); INSERT INTO "t¤" VALUES (1, '¤', '✗', '✗', '¤✗')`)
		if e.Set(`COLUMN_EXCLUDE_LIST=public\.t.\.gone.*`, `COLUMN_MASK_WITH_1_CHARS=.*\.masked`, `COLUMN_TRUNCATE_TO_1_CHARS=.*\.cut`); strings.HasSuffix(t.Name(), "log") {
			e.exec("CREATE PUBLICATION " + e.Name + " FOR ALL TABLES")
		}
		e.Must("setup")
		e.expectRows("t¤", `{"k¤":1,"m":"¤","masked":"*","cut":"¤"}`)
		e.exec(`INSERT INTO aside."other✗" VALUES ('✗'); INSERT INTO "t¤" VALUES (2, '¤', '✗', '✗', '¤✗')`)
		e.expectRows("t¤", `{"k¤":2,"m":"¤","masked":"*","cut":"¤"}`)
		e.Set("COLUMN_EXCLUDE_LIST=", "NAME="+e.Name+"_2").Fails(1, "setup", `gone\x`, "rename")
	})
}

func TestEveryCharacterIsTheOneThatTheServerWouldGive(t *testing.T) {
	t.Parallel()
	singles := strings.Fields(`LATIN1 LATIN2 LATIN3 LATIN4 LATIN5 LATIN6 LATIN7 LATIN8 LATIN9 LATIN10 ISO_8859_5 ISO_8859_6 ISO_8859_7 ISO_8859_8
		KOI8R KOI8U WIN866 WIN874 WIN1250 WIN1251 WIN1252 WIN1253 WIN1254 WIN1255 WIN1256 WIN1257 WIN1258`)
	candidates := map[string]string{}
	for _, encoding := range singles {
		candidates[encoding] = "SELECT to_hex(a) FROM generate_series(128, 255) a"
	}
	for _, encoding := range strings.Fields("EUC_CN EUC_JIS_2004 EUC_JP EUC_KR EUC_TW") {
		candidates[encoding] = `SELECT p || to_hex(a) FROM generate_series(161, 254) a, (SELECT '8e' UNION ALL
			SELECT p || to_hex(b) FROM unnest('{"",8f,8ea1,8ea2,8ea3,8ea7,8eaf}'::text[]) p, generate_series(161, 254) b) prefixes (p)`
	}
	for encoding, candidates := range candidates {
		t.Run(encoding, func(t *testing.T) {
			t.Parallel()
			db := testbed.NewEncodedDatabase(t, encoding)
			e := encoded{Pipeline: harness.New(t, db.Name, db.URL, "CAPTURE=triggers"), db: db}
			e.exec(fmt.Sprintf(`CREATE TABLE t (id int PRIMARY KEY, v text, utf8 bytea);
				DO $$ DECLARE code text; c text; known text[]; BEGIN
					FOR code IN %s LOOP BEGIN
						c := convert_from(decode(code, 'hex'), '%s'); PERFORM convert_to(c, 'UTF8'); known := known || c;
					EXCEPTION WHEN data_exception THEN END; END LOOP;
					INSERT INTO t SELECT 1, v, convert_to(v, 'UTF8') FROM array_to_string(known, '') v;
				END $$`, candidates, encoding))
			e.Must("setup")
			var row struct {
				V    string
				UTF8 []byte
			}
			testbed.Must(t, json.Unmarshal(e.Next()[0].Event.After, &row))
			if got, want := []rune(row.V), []rune(string(row.UTF8)); len(want) < 64 || len(got) != len(want) {
				t.Fatalf("got %d characters, want %d", len(got), len(want))
			} else {
				for i := range want {
					if got[i] != want[i] {
						t.Errorf("character %d is %U, want %U", i, got[i], want[i])
					}
				}
			}
		})
	}
}
