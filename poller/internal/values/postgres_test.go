package values

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"
)

// with returns the default modes, changed by each name=value.
func with(changes ...string) Modes {
	modes := Modes{
		Decimal: "string", Time: "isostring", Binary: "bytes", Interval: "string", Hstore: "json",
		MoneyFractionDigits: 2, Placeholder: []byte("gone"),
	}
	for _, change := range changes {
		name, value, _ := strings.Cut(change, "=")
		*map[string]*string{
			"decimal": &modes.Decimal, "time": &modes.Time, "binary": &modes.Binary,
			"interval": &modes.Interval, "hstore": &modes.Hstore,
		}[name] = value
	}
	return modes
}

func named(name string) PostgresType { return sized(name, -1) }

func sized(name string, modifier int32) PostgresType {
	return PostgresType{Name: name, Modifier: modifier}
}

func numeric(precision, scale int32) PostgresType {
	return sized("numeric", (precision<<16|scale&0x7ff)+4)
}

func arrayOf(element PostgresType) PostgresType {
	return PostgresType{Modifier: -1, Element: &element, Delimiter: ','}
}

func moneyDigits(n int) Modes {
	modes := with()
	modes.MoneyFractionDigits = n
	return modes
}

var (
	defaults = with()
	precise  = with("decimal=precise")
	double   = with("decimal=double")
	adaptive = with("time=adaptive")
	connect  = with("time=connect")
	inMicros = with("time=microseconds", "interval=numeric")
	inNanos  = with("time=nanoseconds")
)

var conversions = []struct {
	t          PostgresType
	modes      Modes
	text, want string
}{
	{named("bool"), defaults, "t", "true"},
	{named("bool"), defaults, "f", "false"},
	{named("int2"), defaults, "0", "0"},
	{named("int8"), defaults, "-9223372036854775807", "-9223372036854775807"},
	{named("oid"), defaults, "4294967295", "4294967295"},
	{named("float4"), defaults, "3", "3.0"},
	{named("float8"), defaults, "-0", "-0.0"},
	{named("float8"), defaults, "5e-324", "5e-324"},
	{named("float8"), defaults, "1.25e+22", "1.25e+22"},
	{named("float8"), defaults, "-Infinity", `"-Infinity"`},

	{numeric(12, 3), defaults, "-41.200", `"-41.200"`},
	{numeric(2, -3), defaults, "12000", `"12000"`},
	{numeric(2, 5), defaults, "0.00012", `"0.00012"`},
	{named("numeric"), defaults, "NaN", `"NAN"`},
	{named("numeric"), defaults, "Infinity", `"POSITIVE_INFINITY"`},
	{named("numeric"), defaults, "-Infinity", `"NEGATIVE_INFINITY"`},
	{numeric(5, 2), precise, "1.28", `"AIA="`},
	{numeric(5, 2), precise, "-1.29", `"/38="`},
	{numeric(5, 2), precise, "1", `"ZA=="`},
	{numeric(2, -3), precise, "12000", `"DA=="`},
	{numeric(2, -3), precise, "0", `"AA=="`},
	{numeric(2, 5), precise, "0.00012", `"DA=="`},
	{named("numeric"), precise, "1.2000", `{"scale":1,"value":"DA=="}`},
	{named("numeric"), precise, "100.00", `{"scale":0,"value":"ZA=="}`},
	{named("numeric"), precise, "0.000", `{"scale":0,"value":"AA=="}`},
	{named("numeric"), double, "12.500", "12.5"},
	{named("numeric"), double, "700", "700.0"},
	{named("numeric"), double, "100000000000000000000001", "1.0000000000000001e+23"},
	{named("numeric"), double, "NaN", `"NaN"`},
	{named("numeric"), double, "-Infinity", `"-Infinity"`},
	{named("money"), defaults, "-$92,233,720,368,547,758.08", `"-92233720368547758.08"`},
	{named("money"), defaults, "$0.00", `"0.00"`},
	{named("money"), moneyDigits(0), "$0.05", `"5"`},
	{named("money"), moneyDigits(4), "$0.05", `"0.0005"`},
	{named("money"), moneyDigits(3), "$1,234.56", `"123.456"`},
	{named("money"), precise, "$1.00", `"ZA=="`},
	{named("money"), double, "-$1,000.50", "-1000.5"},

	{named("date"), defaults, "2000-02-29", `"2000-02-29Z"`},
	{named("date"), defaults, "0001-02-29 BC", `"0000-02-29Z"`},
	{named("date"), defaults, "4714-11-24 BC", `"-4713-11-24Z"`},
	{named("date"), defaults, "5874897-12-31", `"+5874897-12-31Z"`},
	{named("date"), defaults, "-infinity", `"-infinity"`},
	{named("date"), adaptive, "1969-12-31", "-1"},
	{named("date"), adaptive, "4714-11-24 BC", "-2440588"},
	{named("date"), connect, "5874897-12-31", "2145042905"},
	{named("date"), adaptive, "infinity", "-2147472692"},
	{named("date"), adaptive, "-infinity", "-2147472691"},
	{named("time"), defaults, "24:00:00", `"24:00:00Z"`},
	{named("time"), defaults, "07:08:09.01", `"07:08:09.01Z"`},
	{sized("time", 3), adaptive, "00:00:01.25", "1250"},
	{sized("time", 4), adaptive, "00:00:01.25", "1250000"},
	{sized("time", 0), with("time=adaptive_time_microseconds"), "00:01:00", "60000000"},
	{named("time"), connect, "00:00:01.999999", "1999"},
	{named("time"), inNanos, "24:00:00", "86400000000000"},
	{named("timetz"), adaptive, "01:00:00.5+02", `"23:00:00.5Z"`},
	{named("timetz"), defaults, "23:00:00-15:59:59", `"14:59:59Z"`},
	{named("timetz"), defaults, "24:00:00+00", `"24:00:00Z"`},
	{named("timestamp"), defaults, "2031-05-06 07:08:09.12", `"2031-05-06T07:08:09.12Z"`},
	{named("timestamp"), defaults, "294276-12-31 23:59:59.999999", `"+294276-12-31T23:59:59.999999Z"`},
	{named("timestamp"), defaults, "infinity", `"infinity"`},
	{sized("timestamp", 3), adaptive, "1969-12-31 23:59:59.999", "-1"},
	{sized("timestamp", 0), adaptive, "294276-12-31 23:59:59", "9224318015999000"},
	{sized("timestamp", 0), adaptive, "-infinity", "-9223372036832400"},
	{sized("timestamp", 0), with("time=adaptive_time_microseconds"), "1970-01-01 00:00:01", "1000"},
	{sized("timestamp", 0), inMicros, "1970-01-01 00:00:01", "1000000"},
	{named("timestamp"), adaptive, "4714-11-24 00:00:00 BC", "-210866803200000000"},
	{named("timestamp"), adaptive, "infinity", "9223372036825200000"},
	{named("timestamp"), connect, "1969-12-31 23:59:59.999999", "-1"},
	{named("timestamp"), inNanos, "2262-04-11 23:47:16.854775", "9223372036854775000"},
	{named("timestamp"), inNanos, "1677-09-21 00:12:43.145225", "-9223372036854775000"},
	{named("timestamp"), inNanos, "-infinity", "-9223372036854775808"},
	{named("timestamptz"), adaptive, "0300-01-01 00:00:00+00 BC", `"-0299-01-01T00:00:00.000000Z"`},
	{sized("timestamptz", 0), defaults, "20245-01-01 00:00:00+00", `"+20245-01-01T00:00:00Z"`},
	{sized("timestamptz", 2), defaults, "2031-01-01 00:30:00.1+01", `"2030-12-31T23:30:00.10Z"`},
	{named("timestamptz"), connect, "infinity", `"infinity"`},

	{named("interval"), defaults, "PT0S", `"P0Y0M0DT0H0M0S"`},
	{named("interval"), defaults, "P1M", `"P0Y1M0DT0H0M0S"`},
	{named("interval"), defaults, "PT1M", `"P0Y0M0DT0H1M0S"`},
	{named("interval"), defaults, "PT-0.5S", `"P0Y0M0DT0H0M-0.5S"`},
	{named("interval"), defaults, "P-1Y-2M3DT-4H-5M-6.000007S", `"P-1Y-2M3DT-4H-5M-6.000007S"`},
	{named("interval"), defaults, "P178956970Y7M2147483647DT2562047788H54.775807S", `"P178956970Y7M2147483647DT2562047788H0M54.775807S"`},
	{named("interval"), defaults, "-infinity", `"-infinity"`},
	{named("interval"), inMicros, "PT1.001S", "1001000"},
	{named("interval"), inMicros, "P1M-1DT-0.5S", "2543399500000"},
	{named("interval"), inMicros, "PT2562047788H54.775807S", "9223372036854775807"},
	{named("interval"), inMicros, "PT-2562047788H-54.775808S", "-9223372036854775808"},

	{named("bytea"), defaults, `\x`, `""`},
	{named("bytea"), defaults, `\xfbff`, `"+/8="`},
	{named("bytea"), with("binary=base64"), `\xfbff`, `"+/8="`},
	{named("bytea"), with("binary=base64-url-safe"), `\xfbff`, `"-_8="`},
	{named("bytea"), with("binary=hex"), `\xfbff`, `"fbff"`},
	{named("bytea"), defaults, `\x` + strings.Repeat("ff", 901), `"` + strings.Repeat("/", 1200) + `/w=="`},
	{sized("bit", 1), defaults, "1", "true"},
	{sized("varbit", 1), defaults, "", "false"},
	{sized("bit", 12), with("binary=hex"), "001000000001", `"AQI="`},
	{named("varbit"), defaults, "000", `""`},

	{named("text"), defaults, "a\"b\\c\n\x01<é>", `"a\"b\\c\n\u0001<é>"`},
	{named("jsonb"), defaults, `{"n": 1.10}`, `"{\"n\": 1.10}"`},
	{named("uuid"), defaults, "00000000-0000-4000-8000-00000000002a", `"00000000-0000-4000-8000-00000000002a"`},
	{named("int4multirange"), defaults, "{[1,3),[7,9)}", `"{[1,3),[7,9)}"`},
	{named(""), defaults, `(1,"a b")`, `"(1,\"a b\")"`},
	{named("point"), defaults, "(1,-Infinity)", `{"x":1.0,"y":"-Infinity","wkb":"AQEAAAAAAAAAAADwPwAAAAAAAPD/","srid":null}`},
	{named("hstore"), defaults, "", `"{}"`},
	{named("hstore"), defaults, `"a"=>"1", "b"=>NULL`, `"{\"a\":\"1\",\"b\":null}"`},
	{named("hstore"), with("hstore=map"), `"\"=>"=>"\\", ""=>"NULL"`, `{"\"=>":"\\","":"NULL"}`},

	{arrayOf(named("int4")), defaults, "{}", "[]"},
	{arrayOf(named("int4")), defaults, "[-1:0][2:3]={{1,NULL},{3,4}}", "[[1,null],[3,4]]"},
	{arrayOf(named("int4")), defaults, "{{{{{{1}}}}}}", "[[[[[[1]]]]]]"},
	{arrayOf(named("text")), defaults, `{"null",NULL,"","p,q",NULLS,"\"\\","}",é}`, `["null",null,"","p,q","NULLS","\"\\","}","é"]`},
	{arrayOf(named("bytea")), defaults, `{"\\x00","\\xffff"}`, `["AA==","//8="]`},
	{arrayOf(named("date")), defaults, `{"0002-01-01 BC",infinity}`, `["-0001-01-01Z","infinity"]`},
	{arrayOf(numeric(5, 2)), precise, "{1.00}", `["ZA=="]`},
	{arrayOf(arrayOf(named("text"))), defaults, `{"{a,\"b c\"}",NULL,"{}"}`, `[["a","b c"],null,[]]`},
	{PostgresType{Element: &PostgresType{Name: "box"}, Delimiter: ';'}, defaults, "{(1,1),(0,0);NULL}", `["(1,1),(0,0)",null]`},
}

func TestConversions(t *testing.T) {
	for _, c := range conversions {
		const before = "0.0" // Must survive, though it looks like something to trim.
		got, err := ForPostgres(c.t, c.modes).Append([]byte(before), []byte(c.text))
		if err != nil || string(got) != before+c.want {
			t.Errorf("%s %q: got %s, %v; want %s", c.t.Name, c.text, got, err, before+c.want)
		}
	}
}

func TestValuesThatAModeCannotCarryNameTheCure(t *testing.T) {
	const decimals, times, intervals = "ROWFERRY_DECIMAL_HANDLING_MODE=string", "ROWFERRY_TIME_PRECISION_MODE=isostring", "ROWFERRY_INTERVAL_HANDLING_MODE=string"
	for _, c := range []struct {
		t         PostgresType
		modes     Modes
		text, fix string
	}{
		{numeric(5, 2), precise, "NaN", decimals},
		{named("numeric"), precise, "-Infinity", decimals},
		{numeric(5, 2), precise, "1.234", decimals},
		{numeric(5, -2), precise, "1230", decimals},
		{arrayOf(named("numeric")), precise, "{1,NaN}", decimals},
		{named("numeric"), double, "1" + strings.Repeat("0", 309), decimals},
		{named("numeric"), double, "0." + strings.Repeat("0", 400) + "1", decimals},
		{named("timestamp"), inNanos, "2262-04-11 23:47:16.854776", times},
		{named("timestamp"), inNanos, "1677-09-21 00:12:43.145224", times},
		{named("timestamp"), adaptive, "294276-12-31 23:59:59", times},
		{named("timestamp"), adaptive, "294247-01-10 04:00:25.2", times}, // The number that stands for infinity.
		{named("interval"), inMicros, "PT2562047788H54.775808S", intervals},
		{named("interval"), inMicros, "P-300000Y", intervals},
		{named("interval"), inMicros, "infinity", intervals},
	} {
		_, err := ForPostgres(c.t, c.modes).Append(nil, []byte(c.text))
		if err == nil || !strings.Contains(err.Error(), c.fix) {
			t.Errorf("%s %q: got %v, want an error that names %s", c.t.Name, c.text, err, c.fix)
		} else if c.text != "NaN" && strings.Contains(err.Error(), c.text) {
			t.Errorf("the error quotes the value: %v", err)
		}
		if _, err := ForPostgres(c.t, defaults).Append(nil, []byte(c.text)); err != nil {
			t.Errorf("%s %q: the fix fails too: %v", c.t.Name, c.text, err)
		}
	}
}

func TestMalformedTextIsAnError(t *testing.T) {
	for name, texts := range map[string][]string{
		"bool":        {"", "true"},
		"int4":        {"", "-", "01", "1.0", "1,2"},
		"float8":      {"", "1.", ".5", "1e", "nan"},
		"numeric":     {"", "1e5", "1.", "-NaN", `1"`},
		"money":       {"", "1.00", "$1", "1.234,56 €", "($1.00)"},
		"date":        {"", "03/02/2024", "2023-02-29", "0000-01-01", "2024-00-01", "2024-01-00", "99999999-01-01"},
		"time":        {"", "24:00:01", "12:60:00", "12:00:00.1234567", "infinity"},
		"timetz":      {"12:00:00", "12:00:00+1"},
		"timestamp":   {"2024-01-01", "2024-01-01 24:00:00", "2024-01-01 00:00:00+00"},
		"timestamptz": {"2024-01-01 00:00:00", "2024-01-01 00:00:00 UTC"},
		"interval":    {"", "P", "PT", "1 year", "+1-2", "P1D1Y", "PT1H-0.5S", "P99999999999Y"},
		"bytea":       {"", `\000A`, `\x0`, `\xzz`},
		"varbit":      {"012"},
		"point":       {"", "(1)", "1,2", "(1,2"},
		"hstore":      {`a=>b`, `"a"=>`, `"a"=>"b", `, `"a"=>"b\`, `NULL=>"b"`},
		"array":       {"", "1 2", "{", "{a", "{a,}", "{,}", "{a}}", `{"a}`, `{"a"b}`, "{{a},b}", "{a,{b}}", "[1:2]{a,b}", "[1]={a}", "{{{{{{{a}}}}}}}"},
	} {
		codec := ForPostgres(named(name), defaults)
		if name == "array" {
			codec = ForPostgres(arrayOf(named("text")), defaults)
		}
		for _, text := range texts {
			if got, err := codec.Append(nil, []byte(text)); !errors.Is(err, errMalformedValue) {
				t.Errorf("%s %q: got %s, %v", name, text, got, err)
			}
		}
	}
}

func TestSchemasAndFillers(t *testing.T) {
	simple := func(base, name string) string {
		if name == "" {
			return `{"type":"` + base + `","optional":false}`
		}
		return `{"type":"` + base + `","optional":false,"name":"` + name + `","version":1}`
	}
	for _, c := range []struct {
		t                         PostgresType
		modes                     Modes
		schema, zero, unavailable string
	}{
		{named("bool"), defaults, simple("boolean", ""), "false", "null"},
		{named("int2"), defaults, simple("int16", ""), "0", "null"},
		{named("oid"), defaults, simple("int64", ""), "0", "null"},
		{named("float4"), defaults, simple("float", ""), "0.0", "null"},
		{named("inet"), defaults, simple("string", ""), `""`, `"gone"`},
		{named("jsonb"), defaults, simple("string", "io.debezium.data.Json"), `""`, `"gone"`},
		{numeric(9, 2), defaults, simple("string", ""), `"0.00"`, `"gone"`},
		{numeric(9, 2), double, simple("double", ""), "0.0", "null"},
		{
			numeric(9, -2), precise,
			`{"type":"bytes","optional":false,"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"connect.decimal.precision":"9","scale":"-2"}}`,
			`"AA=="`, "null",
		},
		{
			named("money"), precise,
			`{"type":"bytes","optional":false,"name":"org.apache.kafka.connect.data.Decimal","version":1,"parameters":{"scale":"2"}}`,
			`"AA=="`, "null",
		},
		{
			named("numeric"), precise,
			`{"type":"struct","fields":[{"type":"int32","optional":false,"field":"scale"},{"type":"bytes","optional":false,"field":"value"}],` +
				`"optional":false,"name":"io.debezium.data.VariableScaleDecimal","version":1,"doc":"Variable scaled decimal"}`,
			`{"scale":0,"value":"AA=="}`, "null",
		},
		{named("date"), defaults, simple("string", "io.debezium.time.IsoDate"), `"1970-01-01Z"`, `"gone"`},
		{named("date"), inNanos, simple("int32", "io.debezium.time.Date"), "0", "null"},
		{named("date"), connect, simple("int32", "org.apache.kafka.connect.data.Date"), "0", "null"},
		{named("time"), defaults, simple("string", "io.debezium.time.IsoTime"), `"00:00:00Z"`, `"gone"`},
		{named("time"), adaptive, simple("int64", "io.debezium.time.MicroTime"), "0", "null"},
		{sized("time", 3), adaptive, simple("int32", "io.debezium.time.Time"), "0", "null"},
		{named("time"), connect, simple("int32", "org.apache.kafka.connect.data.Time"), "0", "null"},
		{named("timetz"), connect, simple("string", "io.debezium.time.ZonedTime"), `"00:00:00Z"`, `"gone"`},
		{named("timestamp"), defaults, simple("string", "io.debezium.time.IsoTimestamp"), `"1970-01-01T00:00:00Z"`, `"gone"`},
		{sized("timestamp", 0), adaptive, simple("int64", "io.debezium.time.Timestamp"), "0", "null"},
		{named("timestamp"), inNanos, simple("int64", "io.debezium.time.NanoTimestamp"), "0", "null"},
		{named("timestamp"), connect, simple("int64", "org.apache.kafka.connect.data.Timestamp"), "0", "null"},
		{named("timestamptz"), adaptive, simple("string", "io.debezium.time.ZonedTimestamp"), `"1970-01-01T00:00:00Z"`, `"gone"`},
		{named("interval"), defaults, simple("string", "io.debezium.time.Interval"), `"P0Y0M0DT0H0M0S"`, `"gone"`},
		{named("interval"), inMicros, simple("int64", "io.debezium.time.MicroDuration"), "0", "null"},
		{named("bytea"), defaults, simple("bytes", ""), `""`, `"Z29uZQ=="`},
		{named("bytea"), with("binary=base64"), simple("string", ""), `""`, `"Z29uZQ=="`},
		{named("bytea"), with("binary=hex"), simple("string", ""), `""`, `"gone"`},
		{
			named("varbit"), defaults,
			`{"type":"bytes","optional":false,"name":"io.debezium.data.Bits","version":1,"parameters":{"length":"2147483647"}}`,
			`""`, `"Z29uZQ=="`,
		},
		{
			PostgresType{Labels: []string{"low", "high"}}, defaults,
			`{"type":"string","optional":false,"name":"io.debezium.data.Enum","version":1,"parameters":{"allowed":"low,high"}}`,
			`""`, `"gone"`,
		},
		{named("hstore"), defaults, simple("string", "io.debezium.data.Json"), `"{}"`, `"{\"gone\":\"gone\"}"`},
		{
			named("hstore"), with("hstore=map"),
			`{"type":"map","keys":{"type":"string","optional":false},"values":{"type":"string","optional":true},"optional":false}`,
			"{}", `{"gone":"gone"}`,
		},
		{arrayOf(named("int4")), defaults, `{"type":"array","items":{"type":"int32","optional":true},"optional":false}`, "[]", "[103,111,110,101]"},
		{arrayOf(named("text")), defaults, `{"type":"array","items":{"type":"string","optional":true},"optional":false}`, "[]", `["gone"]`},
		{arrayOf(named("bool")), defaults, `{"type":"array","items":{"type":"boolean","optional":true},"optional":false}`, "[]", "null"},
	} {
		codec := ForPostgres(c.t, c.modes)
		schema, err := json.Marshal(codec.Schema)
		if err != nil || string(schema) != c.schema || string(codec.Zero) != c.zero || string(codec.Unavailable) != c.unavailable {
			t.Errorf("%s:\n got %s %s %s (%v)\nwant %s %s %s", c.t.Name, schema, codec.Zero, codec.Unavailable, err, c.schema, c.zero, c.unavailable)
		}
	}
}

func TestUnavailableUUIDArrayIsDebeziums(t *testing.T) {
	modes := with()
	modes.Placeholder = []byte("__debezium_unavailable_value")
	if got := ForPostgres(arrayOf(named("uuid")), modes).Unavailable; string(got) != `["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]` {
		t.Errorf("got %s", got)
	}
}

func TestClassAndLength(t *testing.T) {
	for _, c := range []struct {
		t      PostgresType
		class  Class
		length int
	}{
		{sized("varchar", 24), Character, 20},
		{sized("bpchar", 5), Character, 1},
		{named("varchar"), Character, 0},
		{named("citext"), Character, 0},
		{named("bytea"), Binary, 0},
		{named("jsonb"), Other, 0},
		{arrayOf(sized("varchar", 24)), Other, 0},
	} {
		if codec := ForPostgres(c.t, defaults); codec.Class != c.class || codec.Length != c.length {
			t.Errorf("%+v: got class %d, length %d", c.t, codec.Class, codec.Length)
		}
	}
}
