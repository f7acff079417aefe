// Package envfile reads files of settings.
package envfile

import (
	"io"
	"os"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rowferry/rowferry/shared/settings"
)

const maxBytes = 1 << 20

// The usual dotenv libraries expand $NAME and echo a bad line. Here a value is often a
// password or a regular expression, which must be neither changed nor shown.
var (
	assignment    = regexp.MustCompile(`^\s*(?:export\s+)?([A-Za-z_][\w.-]*)\s*=(.*)$`)
	quotedValue   = regexp.MustCompile(`^(?:'([^']*)'|"((?:[^"\\]|\\.)*)")\s*(?:#.*)?$`)
	quotedName    = regexp.MustCompile(`^"(?:[^"]|"")*"\s*[.,]`)
	trailingNote  = regexp.MustCompile(`\s#.*$`)
	doubleEscapes = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\$`, `$`, "\\`", "`")
	lineEnds      = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	// A file may be shared with programs that do expand their own variables.
	ourVariable = regexp.MustCompile(`^(ROWFERRY_|KAFKA_|EVENTHUB_|AZURE_|AWS_|PG)`)
	reference   = regexp.MustCompile(`(^|[^\\])\$\{[^}]+\}`)
)

// Read reads NAME=value lines as people save them: with a byte-order mark, in
// UTF-16, with any line ending, comments, quotes, export and continued lines.
// It expands nothing, and refuses a value that expects it to.
func Read(path string) (map[string]string, error) {
	text, err := ReadText(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse is Read for what ReadText has returned.
func Parse(path, text string) (map[string]string, error) {
	values := map[string]string{}
	lines := strings.Split(text, "\n")
	for i := 0; i < len(lines); i++ {
		number, line := i+1, strings.TrimSpace(lines[i])
		if line == "" || line[0] == '#' {
			continue
		}
		var joined strings.Builder
		for ; strings.HasSuffix(line, `\`); line = strings.TrimSpace(lines[i]) {
			if i++; i == len(lines) {
				return nil, settings.Errorf(`%s, line %d: the last line ends in \, but nothing follows; is the file cut short?`, path, number)
			}
			joined.WriteString(line[:len(line)-1])
		}
		parts := assignment.FindStringSubmatch(joined.String() + line)
		if parts == nil {
			return nil, settings.Errorf("%s, line %d: write NAME=value, or start a comment with #", path, number)
		}
		value, ok := unquote(parts[2])
		if !ok {
			return nil, settings.Errorf("%s, line %d: the quote that opens the value does not close it; is the file cut short?", path, number)
		}
		if ourVariable.MatchString(parts[1]) && expectsExpansion(parts[2]) {
			return nil, settings.Errorf("%s, line %d: %s has a ${…}, and nothing in this file is expanded: write the value itself, or put it in single quotes if it is meant as text", path, number, parts[1])
		}
		values[parts[1]] = value
	}
	return values, nil
}

func unquote(raw string) (value string, ok bool) {
	value = strings.TrimSpace(raw)
	if parts := quotedValue.FindStringSubmatch(value); parts != nil {
		return parts[1] + doubleEscapes.Replace(parts[2]), true
	}
	if strings.IndexAny(value, `'"`) == 0 && !quotedName.MatchString(value) {
		return "", false
	}
	return strings.TrimSpace(trailingNote.ReplaceAllString(raw, "")), true
}

// expectsExpansion overlooks ${routedByValue}, which is the outbox's own.
func expectsExpansion(raw string) bool {
	raw = strings.ReplaceAll(trailingNote.ReplaceAllString(raw, ""), "${routedByValue}", "")
	return !strings.HasPrefix(strings.TrimSpace(raw), "'") && reference.MatchString(raw)
}

// ReadText reads a file of settings, up to 1 MiB of UTF-8 or UTF-16. Its lines then end in \n.
func ReadText(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", settings.Errorf("cannot read the settings file: %v", err)
	}
	defer func() { _ = file.Close() }()
	raw, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return "", settings.Errorf("cannot read the settings file: %v", err)
	}
	if len(raw) > maxBytes {
		return "", settings.Errorf("%s is larger than 1 MiB, so it is no settings file", path)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(raw))
	if err != nil || !utf8.ValidString(text) || strings.ContainsAny(text, "\x00\uFFFD") {
		return "", settings.Errorf("%s is not text in UTF-8, or in UTF-16 with a byte-order mark: save it as UTF-8", path)
	}
	return lineEnds.Replace(text), nil
}
