package warehouse

import "fmt"

// Kind is a family of values.
type Kind int

// The kinds. Those of one family are in the order in which they widen.
const (
	Text Kind = iota
	Bool
	Int16
	Int32
	Int64
	Decimal
	Float32
	Float64
	Date
	Timestamp
	TimestampTZ
	Time
	TimeTZ
	Interval
	// Duration is MySQL's time, which may be negative or longer than a day.
	Duration
	Bytes
	Bits
	UUID
	JSON
	JSONB
)

var kindNames = [...]string{
	"text", "boolean", "smallint", "integer", "bigint", "numeric", "real", "double precision", "date", "timestamp without time zone",
	"timestamp with time zone", "time without time zone", "time with time zone", "interval", "interval", "bytea", "bit varying", "uuid", "json", "jsonb",
}

// Type is a column's type on any engine.
type Type struct {
	Kind Kind
	// Precision and Scale are a Decimal's. Without a precision it holds any number.
	Precision, Scale int
	Array            bool
}

// String is the type as Postgres names it.
func (t Type) String() string {
	name := kindNames[t.Kind]
	if t.Precision > 0 {
		name += fmt.Sprintf("(%d,%d)", t.Precision, t.Scale)
	}
	if t.Array {
		name += "[]"
	}
	return name
}

// Within reports whether a kind lies between two others, or is one of them.
func (k Kind) Within(first, last Kind) bool { return first <= k && k <= last }

// Widen returns the type that holds the values of a column before and after a change, if any does.
func Widen(older, newer Type) (_ Type, ok bool) {
	low, high := older, newer
	if high.Kind < low.Kind {
		low, high = high, low
	}
	both := func(first, last Kind) bool { return low.Kind >= first && high.Kind <= last }
	switch {
	case older.Array != newer.Array:
		return Type{}, false
	case high.Kind == Decimal && low.Kind >= Int16:
		if low.Kind != Decimal {
			low.Precision = map[Kind]int{Int16: 5, Int32: 10, Int64: 19}[low.Kind]
		}
		scale := max(low.Scale, high.Scale)
		wide := DecimalType(max(low.Precision-low.Scale, high.Precision-high.Scale)+scale, scale)
		if wide.Array = high.Array; low.Precision == 0 || high.Precision == 0 {
			wide.Precision, wide.Scale = 0, 0
		}
		return wide, true
	case low.Kind == high.Kind, both(Int16, Int64), both(Float32, Float64), both(Date, TimestampTZ), both(JSON, JSONB) && newer.Kind == JSONB:
		return high, true
	case older.Kind.Within(Int16, Decimal) && newer.Kind.Within(Float32, Float64):
		return Type{Kind: Float64, Array: high.Array}, true
	case newer.Kind == Text && older.Kind != Bytes, both(JSON, JSONB):
		return newer, true
	}
	return Type{}, false
}

// Holds reports whether a column of this type needs no widening for the values of another.
func (t Type) Holds(other Type) bool {
	wider, ok := Widen(other, t)
	return ok && wider == t
}

// mostDigits is the highest precision that Postgres can declare.
const mostDigits = 1000

// DecimalType returns one that Postgres can declare, and that holds such numbers.
func DecimalType(precision, scale int) Type {
	if precision > 0 && scale < 0 {
		precision, scale = precision-scale, 0
	}
	if precision = max(precision, min(precision, 1)*scale); precision <= 0 || precision > mostDigits {
		return Type{Kind: Decimal}
	}
	return Type{Kind: Decimal, Precision: precision, Scale: scale}
}
