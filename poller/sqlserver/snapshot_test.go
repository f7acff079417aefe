package sqlserver

import (
	"errors"
	"testing"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/poller/snapshot"
)

func TestAConditionMustStayInItsBrackets(t *testing.T) {
	for condition, want := range map[string]bool{
		"": true, "(a > 1) OR b IN (1, 2)": true, "a = 'it''s; -- )'": true, "[a]]);] = 1": true,
		"a = 1; SELECT 1": false, "a = 1) OR (1 = 1": false, "a = 1 -- x": false, "a = 1 /* x */": false, "a = 'open": false, "(a = 1": false,
	} {
		if selfContained(condition) != want {
			t.Errorf("%q: want %t", condition, want)
		}
	}
}

func TestARangeFollowsTheDirectionsOfItsIndex(t *testing.T) {
	integer := values.SQLServerType{Name: "int"}
	table := &chunkedTable{order: []orderColumn{{column: column{name: "a", SQLServerType: integer}}, {column: column{name: "b", SQLServerType: integer}, descending: true}}}
	const want = "1 = 1 AND ([a] > CAST(@p1 AS int) OR [a] = CAST(@p1 AS int) AND [b] < CAST(@p2 AS int))" +
		" AND ([a] < CAST(@p3 AS int) OR [a] = CAST(@p3 AS int) AND [b] >= CAST(@p4 AS int))"
	if got, err := table.within(&batch{}, state.Range{After: []string{"1", "2"}, Through: []string{"3", "4"}}); got != want || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := table.within(&batch{}, state.Range{Through: []string{"3"}}); !errors.Is(err, snapshot.ErrReordered) {
		t.Errorf("with a key of another length, got %v", err)
	}
}
