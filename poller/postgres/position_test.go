package postgres

import "testing"

func TestPositionsKeepTheirText(t *testing.T) {
	for text, want := range map[string]logPosition{
		"0123456789ab-00000001000000ff-0000000000000": {"0123456789ab", 1<<32 | 0xff, 0},
		"0123456789ab-00000001000000ff-1000000000021": {"0123456789ab", 1<<32 | 0xff, changeStep(2) | 1},
	} {
		var got logPosition
		if err := got.parse(text); err != nil || got != want || want.String() != text {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "e-ff-0", "e-000000000000000g-0000000000000", "e-0000000000000001-000000000000000000", "e-00000027000007580005-0000000000000"} {
		if new(logPosition).parse(text) == nil {
			t.Errorf("%q passed for a position", text)
		}
	}
}
