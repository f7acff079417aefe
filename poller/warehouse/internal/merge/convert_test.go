package merge

import (
	"encoding/json"
	"testing"

	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/poller/warehouse"
)

func TestConvert(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct{ schema, declared, value, kind, want string }{
		{`{"type":"int16"}`, "smallint", `-7`, "smallint", "-7"},
		{`{"type":"int16"}`, "smallint", `70000`, "smallint", refused},
		{`{"type":"string"}`, "text", `"a\né"`, "text", "a\né"},
		{`{"type":"string"}`, "text", `7`, "text", refused},
		{`{"type":"string"}`, "numeric(10,2)", `"NEGATIVE_INFINITY"`, "numeric(10,2)", "-Infinity"},
		{`{"type":"string"}`, "numeric", `"1e5"`, "numeric", refused},
		{`{"type":"bytes","name":"Decimal","parameters":{"scale":"2"}}`, "numeric(5,2)", `"/zg="`, "numeric(5,2)", "-2.00"},
		{`{"type":"bytes"}`, "bytea", `"AP8="`, "bytea", `\x00ff`},
		{`{"type":"bytes","name":"Bits","parameters":{"length":"10"}}`, "bit(10)", `"AQE="`, "bit varying", "0100000001"},
		{`{"type":"int32","name":"Date"}`, "date", `-1`, "date", "1969-12-31"},
		{`{"type":"int32","name":"Date"}`, "date", `-2147472692`, "date", "infinity"},
		{`{"type":"string","name":"IsoDate"}`, "date", `"-0043-03-15Z"`, "date", "0044-03-15 BC"},
		{`{"type":"string","name":"ZonedTimestamp"}`, "timestamptz", `"2024-01-01T00:30:00.1234567+01:00"`, "timestamp with time zone", "2023-12-31 23:30:00.123456+00"},
		{`{"type":"int64","name":"MicroTime"}`, "time", `-90000000001`, "time without time zone", "-25:00:00.000001"},
		{`{"type":"array","items":{"type":"string"}}`, "text[]", `[["a\"",null],["NULL",""]]`, "text[]", `{{"a\"",NULL},{"NULL",""}}`},
	} {
		var schema values.Schema
		if err := json.Unmarshal([]byte(c.schema), &schema); err != nil {
			t.Fatal(err)
		}
		kind, convert := interpret(&schema, parseDeclaration(c.declared))
		got, ok := convert(nil, []byte(c.value))
		if !ok {
			got = []byte(refused)
		}
		if kind.String() != c.kind || string(got) != c.want {
			t.Errorf("%s as %s: got the %s %s, want the %s %s", c.value, c.declared, kind, got, c.kind, c.want)
		}
	}
}

func TestTextsCompareByTheirValue(t *testing.T) {
	for _, c := range []struct {
		of   warehouse.Type
		a, b string
		same bool
	}{
		{warehouse.Type{Kind: warehouse.Bool}, "t", "true", true},
		{warehouse.Type{Kind: warehouse.Decimal}, "1.500", "1.5", true},
		{warehouse.Type{Kind: warehouse.Decimal}, "100", "1", false},
		{warehouse.Type{Kind: warehouse.Float64}, "-0", "0.0", true},
		{warehouse.Type{Kind: warehouse.TimestampTZ}, "2024-01-01 00:00:00.000000", "2024-01-01 00:00:00+00", true},
		{warehouse.Type{Kind: warehouse.Date}, "0044-03-15 BC", "0044-03-15", false},
		{warehouse.Type{Kind: warehouse.Interval}, "P14MT90M", "P1Y2M0DT1H30M0S", true},
		{warehouse.Type{Kind: warehouse.Text, Array: true}, `{a,NULL}`, `{"a",NULL}`, true},
		{warehouse.Type{Kind: warehouse.Text, Array: true}, `{NULL}`, `{"NULL"}`, false},
		{warehouse.Type{Kind: warehouse.Text}, "1.0", "1", false},
	} {
		column := &warehouse.Column{Type: c.of, Logical: c.of}
		if same := string(AppendField(nil, column, []byte(c.a))) == string(AppendField(nil, column, []byte(c.b))); same != c.same {
			t.Errorf("%s and %s as %s: same is %t", c.a, c.b, c.of, same)
		}
	}
}
