package merge

import "testing"

func TestPredecessor(t *testing.T) {
	for position, want := range map[string]string{"01-05": "01-04", "01-0a": "01-09", "01-b0": "01-af", "10-00": "0f-ff", "00-00": "", "": ""} {
		if got := Predecessor(position); got != want {
			t.Errorf("of %q: got %q, want %q", position, got, want)
		}
	}
}
