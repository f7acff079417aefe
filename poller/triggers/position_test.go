package triggers

import "testing"

func TestPositionsKeepTheirText(t *testing.T) {
	for text, want := range map[string]logPosition{
		"e-0000000000000007-000000000000000000": {"e", 7, false, 0},
		"e-0000000000000007-100000000000000ff0": {"e", 7, true, 255},
		"e-0000000000000007-100000000000000ff1": {"e", 7, true, 255},
	} {
		var got logPosition
		if err := got.parse(text); err != nil || got != want || want.String() != text[:len(text)-1]+"0" {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "e-0000000000000007-0000000000000", "e-000000000000000g-000000000000000000"} {
		if new(logPosition).parse(text) == nil {
			t.Errorf("%q passed for a position", text)
		}
	}
}
