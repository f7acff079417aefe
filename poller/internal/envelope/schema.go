package envelope

import (
	"bytes"
	"encoding/json"

	"github.com/rowferry/rowferry/poller/internal/values"
)

// Optional describes a field that may be null.
func Optional(name, kind string) values.Schema {
	return values.Schema{Field: name, Type: kind, Optional: true}
}

func required(name, kind string) values.Schema { return values.Schema{Field: name, Type: kind} }

func structOf(name string, fields ...values.Schema) values.Schema {
	return values.Schema{Type: "struct", Name: name, Fields: fields}
}

func schemasOf(fields []field) (schemas []values.Schema) {
	for _, f := range fields {
		schemas = append(schemas, *f.schema)
	}
	return schemas
}

var (
	transactionSchema = values.Schema{
		Field: "transaction", Type: "struct", Optional: true, Name: "event.block", Version: 1,
		Fields: []values.Schema{required("id", "string"), required("total_order", "int64"), required("data_collection_order", "int64")},
	}
	envelopeTail = []values.Schema{required("op", "string"), Optional("ts_ms", "int64"), Optional("ts_us", "int64"), Optional("ts_ns", "int64")}
)

func (e *Encoder) envelopeSchema(t *Table) values.Schema {
	before := structOf(t.Topic+".Value", schemasOf(t.fields)...)
	before.Optional = true
	after := before
	before.Field, after.Field = "before", "after"
	envelope := structOf(t.Topic+".Envelope", append([]values.Schema{before, after, e.source.schema, transactionSchema}, envelopeTail...)...)
	envelope.Version = 2
	return envelope
}

// wrapper returns what precedes a payload that travels with its schema, or nil if none does.
func wrapper(enabled bool, schema *values.Schema) []byte {
	if !enabled {
		return nil
	}
	return append(append([]byte(`{"schema":`), marshal(schema)...), `,"payload":`...)
}

func closeWrapper(dst, opening []byte) []byte {
	if opening == nil {
		return dst
	}
	return append(dst, '}')
}

// marshal is for this package's own plain structs, which cannot fail.
func marshal(value any) []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(err)
	}
	return bytes.TrimSuffix(text.Bytes(), []byte("\n"))
}

func quote(text string) []byte { return values.AppendString(nil, []byte(text)) }

// unquote gives a JSON string's text, and any other JSON as it is.
func unquote(value []byte) string {
	var text string
	if value[0] != '"' || json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

// label is a member's name and colon, after a comma unless it is the first.
func label(name string, first bool) []byte {
	var text []byte
	if !first {
		text = append(text, ',')
	}
	return append(values.AppendString(text, []byte(name)), ':')
}
