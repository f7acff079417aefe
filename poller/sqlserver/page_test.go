package sqlserver

import "testing"

func TestAPageKeepsAnUpdatesRowsTogether(t *testing.T) {
	type change struct{ seqval, operation byte }
	for title, c := range map[string]struct {
		rows []change
		// kept is -1 if the rows are refused.
		kept int
		cut  bool
	}{
		"room for all":             {[]change{{1, opInsert}, {2, opDelete}}, 2, false},
		"full":                     {[]change{{1, opInsert}, {2, opInsert}, {3, opInsert}}, 2, true},
		"full inside an update":    {[]change{{1, opInsert}, {2, opBefore}, {2, opAfter}, {3, opInsert}}, 3, true},
		"a new row alone":          {[]change{{1, opAfter}}, -1, false},
		"an old row alone":         {[]change{{1, opBefore}, {2, opInsert}}, -1, false},
		"halves of two updates":    {[]change{{1, opBefore}, {2, opAfter}}, -1, false},
		"out of order":             {[]change{{2, opInsert}, {1, opInsert}}, -1, false},
		"an operation that is new": {[]change{{1, 5}}, -1, false},
	} {
		p, refused := &page{}, false
		for _, r := range c.rows {
			refused = refused || p.add(row{[]byte{1}, int64(-1), []byte{r.seqval}, int64(r.operation), []byte{0}}, &layout{}, 2, pageBytes) != nil
		}
		if refused != (c.kept < 0) || !refused && (len(p.places) != c.kept || p.cut != c.cut) {
			t.Errorf("%s: refused %t, kept %d, cut %t", title, refused, len(p.places), p.cut)
		}
	}
}

func TestAnUpdateMaskStartsAtItsLastByte(t *testing.T) {
	for ordinal, want := range map[int]bool{1: false, 2: true, 9: true, 10: false, 17: false} {
		if unchanged([]byte{0b10, 0b1}, ordinal) != want {
			t.Errorf("column %d: want %t", ordinal, want)
		}
	}
}
