package merge

import (
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/poller/warehouse"
)

// unsignedType holds MySQL's BIGINT UNSIGNED.
var unsignedType = warehouse.DecimalType(20, 0)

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
func (t *Target) noteUnsigned(l *Layout, changes []Change, notes map[string]string) {
	for i := range l.fields {
		f := &l.fields[i]
		if f.unsigned && t.Notes[unsignedNote+f.Name] == "" && (t.column(f.Name) < 0 || slices.ContainsFunc(changes, func(ch Change) bool {
			return ch.Layout == l && (ch.Values != nil && exceedsInt64(ch.Values[i]) || ch.other != nil && exceedsInt64(ch.other[i]))
		})) {
			notes[unsignedNote+f.Name] = "yes"
		}
	}
}
