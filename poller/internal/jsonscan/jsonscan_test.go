package jsonscan

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzMembersAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{
		`{}`, ` { "a" : [1, {"b":"]}\""}] , "c\n":null}` + "\n", `{"a":1,}`, `{"a"`, `{"a":"b`, `{"a":[`, `{"a":}`, `{"a":1}}`, `[1]`, ``, `{"a\`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var want map[string]json.RawMessage
		got := map[string]json.RawMessage{}
		whole := Members(text, func(name, value []byte) {
			name, _ = String(name)
			got[string(name)] = value
		})
		if json.Unmarshal(text, &want) == nil && want != nil && utf8.Valid(text) && (!whole || !reflect.DeepEqual(got, want)) {
			t.Errorf("got %s (%t), want %s", got, whole, want)
		}
	})
}

func TestWhatIsCutShortIsNoObject(t *testing.T) {
	const object = `{"a":[1,{"b":"}"}],"c":"d\"","e":12}`
	for end := range len(object) {
		if Members([]byte(object[:end]), func(_, _ []byte) {}) {
			t.Errorf("%s was taken for an object", object[:end])
		}
	}
}

func FuzzAppendStringAgreesWithTheStandardLibrary(f *testing.F) {
	for _, seed := range []string{``, `é`, `a\"\\\/\b\f\n\r\tz`, `\u00e9\u0000`, `\ud83d\ude00!`, `\ud83d`, `\ud83d\u0041`, `\ude00\ud83d\ude00`, `\x`, `\u12`, `\u+123`, `\`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, inner string) {
		if !utf8.ValidString(inner) || strings.ContainsFunc(strings.NewReplacer(`\\`, "", `\"`, "").Replace(inner), func(r rune) bool { return r < ' ' || r == '"' }) {
			return // Those are not its to find.
		}
		var want string
		value := []byte(`"` + inner + `"`)
		err := json.Unmarshal(value, &want)
		if got, ok := AppendString(value[:0], value); ok != (err == nil) || ok && string(got) != want {
			t.Errorf("got %q (%t), want %q (%v)", got, ok, want, err)
		}
	})
}
