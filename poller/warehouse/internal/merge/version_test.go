package merge

import (
	"fmt"
	"testing"

	"github.com/rowferry/rowferry/poller/warehouse"
)

func TestVersionsCombineAlikeInEitherOrder(t *testing.T) {
	// An empty value is a placeholder.
	event := func(position, value string, deleted bool) *version {
		v := &version{Row: warehouse.Row{Position: position, Deleted: deleted, Values: [][]byte{[]byte("key"), []byte(value)}}}
		if value == "" {
			v.lacks(1)
		}
		return v
	}
	for _, c := range []struct {
		soft         bool
		older, newer *version
		want         string
	}{
		{false, event("1", "old", false), event("2", "new", false), "2 new false "},
		{false, event("1", "old", false), event("2", "", false), `2 old false {"v":"1"}`},
		{false, event("1", "old", true), event("2", "", false), `2  false {"v":""}`},
		{true, event("1", "old", false), event("2", "", true), `2 old true {"v":"1"}`},
	} {
		target := &Target{Table: warehouse.Table{Soft: c.soft, Columns: []warehouse.Column{{Name: "id"}, {Name: "v"}}}}
		for _, both := range []*version{target.combine(c.older, c.newer), target.combine(c.newer, c.older)} {
			row := target.row(both)
			if got := fmt.Sprintf("%s %s %t %s", row.Position, row.Values[1], row.Deleted, row.Inherited); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		}
	}
}
