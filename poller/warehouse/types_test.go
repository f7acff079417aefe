package warehouse

import "testing"

func TestWiden(t *testing.T) {
	for _, c := range []struct {
		older, newer Type
		want         string // empty if no type holds both
	}{
		{Type{Kind: Int64}, Type{Kind: Int16}, "bigint"},
		{Type{Kind: Int32}, DecimalType(5, 2), "numeric(12,2)"},
		{DecimalType(10, 2), DecimalType(6, 4), "numeric(12,4)"},
		{DecimalType(10, 2), DecimalType(0, 0), "numeric"},
		{DecimalType(3, -2), DecimalType(2, 0), "numeric(5,0)"},
		{Type{Kind: Int16}, Type{Kind: Float32}, "double precision"},
		{Type{Kind: Float32}, Type{Kind: Int16}, ""},
		{Type{Kind: Date}, Type{Kind: TimestampTZ}, "timestamp with time zone"},
		{Type{Kind: JSONB}, Type{Kind: JSON}, "json"},
		{Type{Kind: UUID}, Type{Kind: Text}, "text"},
		{Type{Kind: Text}, Type{Kind: Int32}, ""},
		{Type{Kind: Bytes}, Type{Kind: Text}, ""},
		{Type{Kind: Int16, Array: true}, Type{Kind: Int32, Array: true}, "integer[]"},
		{Type{Kind: Text, Array: true}, Type{Kind: Text}, ""},
	} {
		if got, ok := Widen(c.older, c.newer); ok != (c.want != "") || ok && got.String() != c.want {
			t.Errorf("%s, then %s: got %s and %t, want %q", c.older, c.newer, got, ok, c.want)
		}
	}
}
