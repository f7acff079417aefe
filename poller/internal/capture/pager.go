package capture

import "errors"

// ErrChanged says that a schema change overtook a query.
var ErrChanged = errors.New("the table's definition changed while it was read")

// Texts copies the values of a row.
func Texts(values [][]byte) []string {
	all := make([]string, len(values))
	for i, value := range values {
		all[i] = string(value)
	}
	return all
}
