package envfile

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestAnEnvFileThatIsCutOrExpectsExpansionIsRefused(t *testing.T) {
	for text, phrase := range map[string]string{
		"ROWFERRY_SOURCE=postgres://u:${secret}@h/d\n": "line 1: ROWFERRY_SOURCE has a ${…}",
		"\nKAFKA_PASSWORD=\"${secret}\"\n":             "line 2: KAFKA_PASSWORD has a ${…}",
		"ROWFERRY_COLUMN_EXCLUDE_LIST=secret,\\":       "cut short",
	} {
		if _, err := Parse("env", text); err == nil || !strings.Contains(err.Error(), phrase) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v", text, err)
		}
	}
	for text, want := range map[string]string{
		"PGPASSWORD='${a}'":           "${a}",
		`PGPASSWORD="\${a}"`:          "${a}",
		"PGPASSWORD=a # not ${b}":     "a",
		"ROWFERRY_A=${routedByValue}": "${routedByValue}",
		"ANOTHER_PROGRAMS=${a}":       "${a}",
	} {
		name, _, _ := strings.Cut(text, "=")
		if values, err := Parse("env", text); err != nil || values[name] != want {
			t.Errorf("%q gives %v, %v", text, values, err)
		}
	}
}

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	const text = "# note\nexport A=p$ss#word # note\nB = 'a \\b #c'\nC=\"say \\\"hi\\\"\"\nD=one,\\\n  two\nE=\"My.Schema\".t\n"
	want := map[string]string{"A": "p$ss#word", "B": `a \b #c`, "C": `say "hi"`, "D": "one,two", "E": `"My.Schema".t`}
	read := func(content string) (map[string]string, error) {
		path := filepath.Join(t.TempDir(), "env")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return Read(path)
	}
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, content := range []string{text, "\ufeff" + text, strings.ReplaceAll(text, "\n", "\r\n"), wide} {
		if got, err := read(content); err != nil || !maps.Equal(got, want) {
			t.Errorf("%q gives %v, %v", content, got, err)
		}
	}
	for _, content := range []string{"A='secret", "secret", "A=secret\xe9", strings.Repeat("A=secret\n", 1<<17)} {
		if _, err := read(content); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.20q gives %v", content, err)
		}
	}
}
