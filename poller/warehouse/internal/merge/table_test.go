package merge

import (
	"bytes"
	"testing"

	"github.com/rowferry/rowferry/poller/warehouse"
)

// Stored rows have the digest as their key, so a large value must give the one that it would if it were copied.
func TestALargeValueHasTheDigestOfItsField(t *testing.T) {
	table := &Target{width: 3, Table: warehouse.Table{Columns: []warehouse.Column{{Name: "a"}, {Name: "b"}, {Name: "c"}}}}
	row := [][]byte{[]byte("x"), bytes.Repeat([]byte("y"), blockBytes+1), []byte("z")}
	var text []byte
	for i := range row {
		text = AppendField(append(append(text, table.Columns[i].Name...), 0), &table.Columns[i], row[i])
	}
	if got, want := table.digest(row), shortHash(text); !bytes.Equal(got, want) {
		t.Errorf("got %s, want %s", got, want)
	}
}
