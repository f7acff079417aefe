package warehouse

import (
	"slices"
	"strconv"
)

// unsignedType holds MySQL's BIGINT UNSIGNED.
var unsignedType = decimalType(20, 0)

func unsignedInteger(dst, value []byte) ([]byte, bool) {
	_, err := strconv.ParseUint(string(value), 10, 64)
	return append(dst, value...), err == nil
}

func exceedsInt64(digits []byte) bool {
	const largest = "9223372036854775807"
	return len(digits) > len(largest) || len(digits) == len(largest) && string(digits) > largest
}

// noteUnsigned makes a new unsigned column wide from the start. One that exists as a signed one stays
// so until a value needs more, since widening rewrites the table, and a view may be in its way.
func (t *table) noteUnsigned(l *layout, changes []change, notes map[string]string) {
	for i := range l.fields {
		f := &l.fields[i]
		if f.unsigned && t.notes[unsignedNote+f.Name] == "" && (t.column(f.Name) < 0 || slices.ContainsFunc(changes, func(ch change) bool {
			return ch.layout == l && (ch.values != nil && exceedsInt64(ch.values[i]) || ch.other != nil && exceedsInt64(ch.other[i]))
		})) {
			notes[unsignedNote+f.Name] = "yes"
		}
	}
}

// widenUnsigned lets a table be asked for any key of a layout, whatever its columns hold so far.
func (t *table) widenUnsigned(l *layout) {
	for _, i := range t.Key {
		if at := l.field(t.Columns[i].Name); at >= 0 && l.fields[at].unsigned && t.Columns[i].Type.Kind == Int64 {
			t.Columns[i].Type = unsignedType
		}
	}
}
