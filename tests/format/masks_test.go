package format

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
)

func TestAHashOfAnyTypeIsTheSameFromTheLogTriggersAndASnapshot(t *testing.T) {
	t.Parallel()
	// Each text is the one that is hashed, whatever the writer's own settings.
	columns := [][3]string{
		{"id", "int PRIMARY KEY", "42"}, {"n", "numeric(5,2)", "1.50"}, {"f", "float8", "0.1"}, {"b", "boolean", "t"}, {"m", "money", "$1,234.50"},
		{"d", "date", "2024-02-29"}, {"ts", "timestamptz", "2024-02-29 01:02:03.4+00"}, {"iv", "interval", "P1DT2H"}, {"raw", "bytea", `\x00ff`},
		{"u", "uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"}, {"j", "jsonb", `{"a": [1, "b\"c"]}`}, {"list", "text[]", `{"a b",NULL}`},
	}
	var definitions, literals, members []string
	for _, c := range columns {
		definitions, literals = append(definitions, c[0]+" "+c[1]), append(literals, "'"+c[2]+"'")
		members = append(members, `"`+c[0]+`":"`+hashed(c[2])+`"`)
	}
	row := "{" + strings.Join(members, ",") + "}"
	for _, capture := range []string{"log", "triggers"} {
		r := start(t, "CREATE TABLE t ("+strings.Join(definitions, ", ")+")", "CAPTURE="+capture, `COLUMN_MASK_HASH_V2_SHA_256=public\.t\..*`, "COLUMN_MASK_SALT=pepper")
		records := r.after(`SET LOCAL TimeZone = 'Asia/Tokyo'; SET LOCAL DateStyle = 'German'; SET LOCAL bytea_output = 'escape'; SET LOCAL extra_float_digits = -3;
			INSERT INTO t VALUES (` + strings.Join(literals, ", ") + ")")
		want(t, append(records, r.snapshot("public.t")...), newRow, row, row)
		for _, column := range r.shapeOf(records[0]).Columns {
			if !strings.HasPrefix(string(column.Connect), `{"type":"string"`) || column.Hash == "" || column.Encoding != "" {
				t.Errorf("the shape does not say that %s is a hash: %+v", column.Name, column)
			}
		}
	}
}

func TestAMaskMakesNullOfWhatIsNoText(t *testing.T) {
	t.Parallel()
	r := start(t, `CREATE TABLE t (id int PRIMARY KEY, n numeric(5,2) NOT NULL, d date NOT NULL); ALTER TABLE t ADD u int NOT NULL DEFAULT 7`,
		`COLUMN_MASK_WITH_3_CHARS=public\.t\.[ndu]`, "DECIMAL_HANDLING_MODE=precise")
	records := r.after(`INSERT INTO t VALUES (1, 1.5, '2024-02-29'); DELETE FROM t`)
	const row = `{"id":1,"n":null,"d":null,"u":null}`
	want(t, records, change, `c {"id":1} - `+row, `d {"id":1} `+row+" -")
	shape := r.shapeOf(records[0])
	for _, column := range shape.Columns[1:] {
		if !column.Nullable || !strings.Contains(string(column.Connect), `"optional":true`) || string(column.Default) != "null" {
			t.Errorf("the shape does not say that %s is null: %+v", column.Name, column)
		}
	}
	if connect := string(shape.Columns[1].Connect); !strings.Contains(connect, `"scale":"2"`) {
		t.Errorf("the decimal's schema has lost its scale: %s", connect)
	}
}

func TestHashesOnMariaDBAreTheSameFromTriggersAndASnapshot(t *testing.T) {
	t.Parallel()
	p, db := harness.OnMariaDB(t, "CREATE TABLE t (id bigint unsigned PRIMARY KEY, n decimal(5,2), f float, d datetime(3), ts timestamp NULL, j json, raw blob, bits bit(9))",
		`COLUMN_MASK_HASH_V2_SHA_256=.*`, "COLUMN_MASK_SALT=pepper")
	p.Ready()
	db.Exec(t, `SET STATEMENT time_zone = '+09:00' FOR INSERT INTO t VALUES (18446744073709551615, 1.5, 0.1, '2024-02-29 01:02:03.4', '2024-02-29 01:02:03', '{"a": 1}', x'00ff', b'101')`)
	row := newRow(p.Next()[0])
	if !strings.HasPrefix(row, `{"id":"`+hashed("18446744073709551615")+`","n":"`+hashed("1.50")) {
		t.Errorf("got %s", row)
	}
	p.Must("snapshot", db.Name+".t")
	want(t, p.Next(), newRow, row)
}

func TestAnUnsignedNumberNeverExceedsASchemaThatTravelsWithIt(t *testing.T) {
	t.Parallel()
	p, db := harness.OnMariaDB(t, "CREATE TABLE t (id int PRIMARY KEY, n bigint unsigned)", "SCHEMAS_ENABLE=true", "SNAPSHOT=never")
	p.Ready()
	db.Exec(t, "INSERT INTO t VALUES (1, 9223372036854775808)")
	p.Fails(1, "poll", "ROWFERRY_BIGINT_UNSIGNED_HANDLING_MODE=precise")
	p.Set("BIGINT_UNSIGNED_HANDLING_MODE=precise").Must("setup")
	want(t, p.Next(), newRow, `{"id":1,"n":"AIAAAAAAAAAA"}`)
}
