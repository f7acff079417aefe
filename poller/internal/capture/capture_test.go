package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

func name(table string) settings.TableName { return settings.TableName{Schema: "s", Name: table} }

func listing(tables ...Listed) *Listing {
	l := &Listing{Tables: tables}
	l.Index()
	return l
}

func naming(t *testing.T, tables, excluded string) *settings.Settings {
	t.Helper()
	s := &settings.Settings{}
	if err := errors.Join(s.Tables.Decode(tables), s.TablesExclude.Decode(excluded)); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestParseCheckpoint(t *testing.T) {
	type details struct {
		Slot   string          `json:"slot"`
		Hidden envelope.Hidden `json:"hidden"`
	}
	saved := details{"a", envelope.Hidden{"1": {2: "s.t.c"}}}
	for title, c := range map[string]struct {
		position, source, problem string
		want                      details
	}{
		"whole":             {position: "good", source: string(MarshalDetails(saved)), want: saved},
		"before setup":      {},
		"log given up":      {source: string(MarshalDetails(saved)), want: details{Hidden: saved.Hidden}},
		"another's":         {position: "bad", source: "{}", problem: "foreign"},
		"damaged in detail": {position: "good", source: "[]", problem: "does not describe a log"},
	} {
		var got details
		err := ParseCheckpoint(state.Checkpoint{Position: c.position, Source: []byte(c.source)}, "a log", func(text string) error {
			if text != "good" {
				return errors.New("foreign")
			}
			return nil
		}, &got, &got.Hidden)
		if (err == nil) != (c.problem == "") || !strings.Contains(fmt.Sprint(err), c.problem) || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, %v", title, got, err)
		}
	}
}

func TestChoose(t *testing.T) {
	l := listing(Listed{ID: "a", TableName: name("a")}, Listed{ID: "root", TableName: name("root"), Partitioned: true},
		Listed{ID: "leaf", TableName: name("leaf"), Root: "root", Published: true})
	for _, c := range []struct {
		tables, excluded string
		byLeaf           bool
		want             string
	}{
		{"s.*", "", false, "[a root] []"},
		{"s.*", "", true, "[a leaf] []"},
		{"s.*", "s.a", false, "[root] []"},
		{"s.leaf", "", false, "[leaf] []"},
		{"s.a,s.dropped,s.typo", "", false, "[a] [s.typo]"},
	} {
		w, err := l.Choose(naming(t, c.tables, c.excluded), []state.Table{{ID: "gone", TableName: name("dropped")}}, !c.byLeaf)
		if got := fmt.Sprint(IDs(w.Tables), w.Unmatched); got != c.want || err != nil {
			t.Errorf("%+v: got %s, %v", c, got, err)
		}
	}
}

func TestMatch(t *testing.T) {
	same, renamed, other := Listed{ID: "1", TableName: name("t")}, Listed{ID: "1", TableName: name("u")}, Listed{ID: "2", TableName: name("t")}
	denied := errors.New("denied")
	for title, c := range map[string]struct {
		now         []Listed
		tables, gap string
		failure     error
		want        string
	}{
		"unchanged":             {now: []Listed{same}, tables: "s.t", want: "kept"},
		"renamed":               {now: []Listed{renamed}, tables: "s.t", want: "kept"},
		"dropped":               {tables: "s.t", want: "kept"},
		"not named, but sound":  {now: []Listed{same}, tables: "s.x", want: "kept"},
		"not named and dropped": {tables: "s.x", want: "forgotten"},
		"not named, with a gap": {now: []Listed{same}, tables: "s.x", gap: "off", want: "forgotten"},
		"not named, unreadable": {now: []Listed{same}, tables: "s.x", failure: denied, want: "forgotten"},
		"with a gap":            {now: []Listed{same}, tables: "s.t", gap: "off", want: "[1] off"},
		"named as it is now":    {now: []Listed{renamed}, tables: "s.u", gap: "off", want: "[1] off"},
		"replaced":              {now: []Listed{renamed, other}, tables: "s.t", want: "[1] replaced"},
		"unreadable":            {now: []Listed{same}, tables: "s.t", failure: denied, want: "denied"},
	} {
		matches, err := listing(c.now...).Match(naming(t, c.tables, ""), []state.Table{{ID: "1", TableName: name("t")}}, func(m Match) (string, error) {
			if m.Replaced {
				return "replaced", nil
			}
			return c.gap, c.failure
		})
		got := []string{"forgotten", "kept"}[len(matches)]
		if gap, ok := errors.AsType[*poller.GapError](err); ok {
			got = fmt.Sprint(gap.Tables, " ", gap.Reason)
		} else if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", title, got, c.want)
		}
	}
}

func TestAPagerPublishesEveryRowOnceAndInOrder(t *testing.T) {
	const rows, limit = 9, 3
	key := func(n int) []string { return []string{strconv.Itoa(n)} }
	ends := func(r state.Range) (after, through int) {
		after, _ = strconv.Atoi(strings.Join(r.After, ""))
		through, _ = strconv.Atoi(r.Through[0])
		return after, through
	}
	for title, c := range map[string]struct {
		// boundary is how many keys Boundary passes, and every says which rows meet the condition.
		boundary, every int
		unlimited       bool
	}{
		"by limit":                      {},
		"with a condition":              {boundary: limit, every: 4},
		"rows added below the boundary": {boundary: limit + 2},
		"by block":                      {boundary: limit + 2, unlimited: true},
	} {
		var got, want []int
		for n := 1; n <= rows; n++ {
			if n%cmp.Or(c.every, 1) == 0 {
				want = append(want, n)
			}
		}
		reordered := errors.New("reordered")
		p := &Pager{CheckOrder: func(context.Context) error { return reordered }}
		p.Scan = func(_ context.Context, r state.Range, limit int, published func([][]byte)) error {
			after, through := ends(r)
			for _, n := range want {
				if n > after && n <= through && (limit > 0 || c.unlimited) {
					limit--
					published([][]byte{[]byte(key(n)[0])})
				}
			}
			return nil
		}
		if c.boundary > 0 {
			p.Boundary = func(_ context.Context, r state.Range, _ int) ([]string, error) {
				if after, through := ends(r); after+c.boundary <= through {
					return key(after + c.boundary), nil
				}
				return nil, nil
			}
		}
		r, err := state.Range{Through: key(rows)}, error(nil)
		for chunks := 0; err == nil && chunks <= rows; chunks++ {
			r.After, err = p.Read(t.Context(), r, limit, func(key [][]byte) { got = append(got, int(key[0][0]-'0')) })
		}
		// The order is checked only at the range's end, so its error shows that this was reached.
		if !slices.Equal(got, want) || !errors.Is(err, reordered) || r.After != nil {
			t.Errorf("%s: got %v, and then %v, %v", title, got, r.After, err)
		}
	}
}

func TestAdmitNulls(t *testing.T) {
	null, value := []envelope.Value{{Kind: envelope.Null}}, []envelope.Value{{Kind: envelope.Present}}
	for title, c := range map[string]struct {
		change envelope.Change
		want   bool
	}{
		"no NULL":             {envelope.Change{Before: value, After: value}, false},
		"in the new row":      {envelope.Change{After: null}, true},
		"in the old row":      {envelope.Change{Before: null}, true},
		"left out by the log": {envelope.Change{Before: null, After: value, PartialBefore: true}, false},
	} {
		d := &envelope.Definition{Columns: make([]envelope.Column, 1)}
		if AdmitNulls(d, &c.change) != c.want || d.Columns[0].Nullable != c.want || AdmitNulls(d, &c.change) {
			t.Errorf("%s: want %t, once", title, c.want)
		}
		if n := testing.AllocsPerRun(10, func() { AdmitNulls(d, &c.change) }); n != 0 {
			t.Errorf("%s: %v allocations", title, n)
		}
	}
}
