package clickhouse

import (
	"bytes"
	"context"
	"encoding/hex"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/warehouse"
)

const mostDigits = 76

var typeNames = map[warehouse.Kind]string{
	warehouse.Text: "String", warehouse.Bytes: "String", warehouse.Bool: "Bool", warehouse.UUID: "UUID",
	warehouse.Int16: "Int16", warehouse.Int32: "Int32", warehouse.Int64: "Int64", warehouse.Float32: "Float32", warehouse.Float64: "Float64",
	warehouse.Date: "Date32", warehouse.Timestamp: "DateTime64(6, 'UTC')", warehouse.TimestampTZ: "DateTime64(6, 'UTC')",
}

// Fit keeps as text what no type holds without loss. A key cannot be widened later, so an integer there is wide from the start.
func (e *Engine) Fit(t warehouse.Type, key bool) warehouse.Type {
	switch {
	case t.Array, t.Kind == warehouse.Decimal && (t.Precision == 0 || t.Precision > mostDigits), t.Kind != warehouse.Decimal && typeNames[t.Kind] == "":
		return warehouse.Type{Kind: warehouse.Text}
	case key && (t.Kind == warehouse.Int16 || t.Kind == warehouse.Int32):
		return warehouse.Type{Kind: warehouse.Int64}
	}
	return t
}

func typeName(t warehouse.Type) string {
	if t.Kind == warehouse.Decimal {
		return fmt.Sprintf("Decimal(%d, %d)", t.Precision, t.Scale)
	}
	return typeNames[t.Kind]
}

// isWider reports whether a column already holds a type, as after another process has met a later shape.
func isWider(declared string, t warehouse.Type) bool {
	if inner, nullable := strings.CutPrefix(declared, "Nullable("); nullable {
		declared = strings.TrimSuffix(inner, ")")
	}
	present := warehouse.Type{Kind: warehouse.Decimal}
	if _, err := fmt.Sscanf(declared, "Decimal(%d, %d)", &present.Precision, &present.Scale); err == nil {
		return present.Holds(t)
	}
	for kind, name := range typeNames {
		if name == declared && (warehouse.Type{Kind: kind}).Holds(t) {
			return true
		}
	}
	return false
}

// learnYears asks, because newer servers keep more years than 1900 to 2299, and all silently move a day that they do not keep.
func (e *Engine) learnYears(ctx context.Context) error {
	if e.years != nil {
		return nil
	}
	years := map[warehouse.Kind][2]string{}
	for _, kind := range []warehouse.Kind{warehouse.Date, warehouse.Timestamp, warehouse.TimestampTZ} {
		kept, err := e.pairs(ctx, fmt.Sprintf("SELECT day, toString(accurateCastOrNull(day, %s)) FROM (SELECT arrayJoin(['0001-01-01', '9999-12-31']) AS day)", literal(typeNames[kind])))
		if err != nil {
			return err
		}
		if years[kind] = [2]string{"1900", "2299"}; strings.HasPrefix(kept["0001-01-01"], "0001-01-01") && strings.HasPrefix(kept["9999-12-31"], "9999-12-31") {
			years[kind] = [2]string{"0001", "9999"}
		}
	}
	e.years = years
	return nil
}

// native returns a value as ClickHouse takes it, or refuses one that it would not keep as it is.
func (e *Engine) native(c *warehouse.Column, value []byte) ([]byte, error) {
	switch kind := c.Type.Kind; kind {
	case warehouse.Bytes:
		return hex.AppendDecode([]byte{}, bytes.TrimPrefix(value, []byte(`\x`)))
	case warehouse.Decimal:
		if last := value[len(value)-1]; last < '0' || last > '9' {
			return nil, &warehouse.RefusedError{Column: c.Name, Reason: "a Decimal is neither NaN nor infinite"}
		}
	case warehouse.Date, warehouse.Timestamp, warehouse.TimestampTZ:
		value = bytes.TrimSuffix(value, []byte("+00"))
		day, years := string(value[:min(len(value), len(time.DateOnly))]), e.years[kind]
		if _, err := time.Parse(time.DateOnly, day); err != nil || bytes.HasSuffix(value, []byte(" BC")) || day[:4] < years[0] || day[:4] > years[1] {
			return nil, &warehouse.RefusedError{Column: c.Name, Reason: fmt.Sprintf("%s holds the days of the years %s to %s", typeNames[kind], years[0], years[1])}
		}
	}
	return value, nil
}

// expression gives a value in SQL.
func (e *Engine) expression(c *warehouse.Column, value []byte) (string, error) {
	value, err := e.native(c, value)
	if typeName(c.Type) == "String" {
		return literal(string(value)), err
	}
	// A bare number can also be sought in a column that is still an Int64.
	if _, fails := strconv.ParseUint(string(value), 10, 64); fails == nil && c.Type == (warehouse.Type{Kind: warehouse.Decimal, Precision: 20}) {
		return string(value), err
	}
	return fmt.Sprintf("CAST(%s AS %s)", literal(string(value)), typeName(c.Type)), err
}

// appendVersion adds the number that sorts as a position does: its hexadecimal digits, from the top of 256 bits.
func appendVersion(dst []byte, position string, number *big.Int) ([]byte, error) {
	var raw [32]byte
	digits := 0
	for _, c := range []byte(position) {
		if c == '-' {
			continue
		} else if digits == 2*len(raw) {
			return nil, warehouse.Stopf("the position %s has more digits than a version in ClickHouse holds", position)
		}
		nibble := c - '0'
		if c >= 'a' {
			nibble = min(c-'a'+10, 15) // The ~ that ends a repair's position lies above every digit.
		}
		raw[digits/2] |= nibble << (4 * (1 - digits%2))
		digits++
	}
	return number.SetBytes(raw[:]).Append(dst, 10), nil
}
