package merge

import "testing"

func TestNullMembers(t *testing.T) {
	hidden := func(label []byte) bool { return string(label) == `"secret"` }
	for value, want := range map[string]string{
		`{"a": 1, "b": ["secret"]}`:           `{"a": 1, "b": ["secret"]}`,
		`{"secret":{"a":1},"b":2}`:            `{"secret":null,"b":2}`,
		`[1,{"a":{"secret":"x"}},{"b":null}]`: `[1,{"a":{"secret":null}},{"b":null}]`,
	} {
		if got := nullMembers([]byte(value), hidden, true); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
