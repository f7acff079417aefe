package envelope

import (
	"bytes"
	"crypto/hmac"
	_ "crypto/md5"  // for settings.ColumnRule.Algorithm
	_ "crypto/sha1" // likewise
	"crypto/sha256"
	_ "crypto/sha512"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// ruleLists names every list of column patterns.
func (e *Encoder) ruleLists() map[string]settings.Patterns {
	lists := map[string]settings.Patterns{
		settings.Prefix + "COLUMN_INCLUDE_LIST": e.settings.ColumnIncludeList,
		settings.Prefix + "COLUMN_EXCLUDE_LIST": e.settings.ColumnExcludeList,
	}
	for _, rule := range e.settings.ColumnRules {
		lists[rule.Setting] = slices.Concat(lists[rule.Setting], rule.Columns)
	}
	return lists
}

// HasRules reports whether any setting chooses or hides columns.
func (e *Encoder) HasRules() bool {
	s := e.settings
	return len(s.ColumnIncludeList)+len(s.ColumnExcludeList)+len(s.ColumnRules) > 0
}

// Hides reports whether a rule leaves out, masks, hashes or shortens the column with this qualified name.
func (e *Encoder) Hides(name string) bool { return e.Strictest(name) != "" }

// Strictest returns the first of these qualified names whose rule hides most, or "" if none has a rule.
func (e *Encoder) Strictest(names ...string) string {
	matching := func(patterns settings.Patterns) int {
		return slices.IndexFunc(names, func(name string) bool { return name != "" && patterns.Match(name) })
	}
	if i := matching(e.settings.ColumnExcludeList); i >= 0 {
		return names[i]
	}
	for _, rule := range e.settings.ColumnRules {
		if i := matching(rule.Columns); i >= 0 {
			return names[i]
		}
	}
	return ""
}

// CheckRules fails if a pattern matches no column, since it may be a misspelling of one
// that is then published. A former name of a column that a rule hid is only worth a warning.
func (e *Encoder) CheckRules(present, former []string) error {
	lists := e.ruleLists()
	for _, setting := range slices.Sorted(maps.Keys(lists)) {
		for _, pattern := range lists[setting] {
			switch {
			case slices.ContainsFunc(present, pattern.Match):
			case slices.ContainsFunc(former, pattern.Match):
				e.out.Warn(fmt.Sprintf("%s has %s, a column that was renamed or dropped. The rule still applies to it; update the rule once the pipeline has caught up", setting, pattern.Text))
			case len(present) == 0:
				return settings.Errorf("%s has %s, but no table is captured", setting, pattern.Text)
			default:
				return settings.Errorf("%s has %s, which matches no column of a captured table: write a regular expression for all of schema.table.column, such as %s",
					setting, pattern.Text, settings.Nearest(pattern.Text, present))
			}
		}
	}
	return nil
}

// CheckTableLists fails if a setting that picks among the captured tables names another.
func (e *Encoder) CheckTableLists(captured []settings.TableName) error {
	s := e.settings
	for setting, list := range map[string]settings.TableList{"UNWRAP_TABLES": s.UnwrapTables, "UNWRAP_TABLES_EXCLUDE": s.UnwrapTablesExclude, "OUTBOX_TABLES": s.OutboxTables} {
		selection, err := list.Select(captured)
		if err != nil {
			return err
		}
		if len(selection.Unmatched) > 0 {
			return settings.Errorf("%s%s has %s, which is not a captured table: correct it, or add it to %[1]sTABLES", settings.Prefix, setting, selection.Unmatched[0])
		}
	}
	return nil
}

func (e *Encoder) ruleFor(names []string) *settings.ColumnRule {
	for i, rule := range e.settings.ColumnRules {
		if slices.ContainsFunc(names, rule.Columns.Match) {
			return &e.settings.ColumnRules[i]
		}
	}
	return nil
}

func (e *Encoder) compileColumn(d *Definition, index int, inKey bool) (f field, published bool, err error) {
	column, s := &d.Columns[index], e.settings
	names := append([]string{Qualify(d.Name, column.Name)}, column.Aliases...)
	if slices.ContainsFunc(names, s.ColumnExcludeList.Match) || len(s.ColumnIncludeList) > 0 && !slices.ContainsFunc(names, s.ColumnIncludeList.Match) {
		if inKey {
			err = settings.Errorf("%s is left out by ROWFERRY_COLUMN_INCLUDE_LIST or _EXCLUDE_LIST, but it is part of the key, which would show it: publish it, hash it, or choose another key with ROWFERRY_MESSAGE_KEY_COLUMNS", names[0])
		}
		return field{}, false, err
	}
	codec := column.Codec
	if s.SchemasEnable && codec.Schema.Type == "int64" && strings.Contains(column.Type, " unsigned") {
		codec = new(values.WithinInt64(*codec))
	}
	f = field{name: column.Name, column: index, schema: new(codec.Schema), append: codec.Append, reads: true, null: null, filler: null, unavailable: codec.Unavailable}
	f.schema.Field, f.schema.Optional = column.Name, column.Nullable
	if !column.Nullable {
		f.filler = codec.Zero
	}
	rule := e.ruleFor(names)
	if suspect := e.Strictest(slices.Concat(names, column.Suspects)...); suspect != "" && !slices.Contains(names, suspect) {
		if !inKey {
			e.out.Warn(fmt.Sprintf("the log has changes with the column %s, which may be the hidden %s under another name, so their events leave it out: if the table still has it, take a snapshot", names[0], suspect))
			return field{}, false, nil
		}
		// No other rule can have applied to a column of the key.
		if other := e.ruleFor(column.Suspects); other != nil && other.Kind == settings.Hash {
			rule = other
		}
	}
	if rule == nil {
		return f, true, nil
	}
	switch {
	case rule.Kind == settings.Truncate && codec.Class == values.Other:
		err = settings.Errorf("%s matches %s, but cannot apply to its type, %s: narrow the rule, mask or hash the column, or leave it out with ROWFERRY_COLUMN_EXCLUDE_LIST", rule.Setting, names[0], column.Type)
	case inKey && rule.Kind != settings.Hash:
		err = settings.Errorf("%s matches %s, which is part of the key, so different rows would get the same key: hash it instead", rule.Setting, names[0])
	default:
		f.apply(rule, codec, inKey, s.UnavailableValuePlaceholder)
	}
	return f, true, err
}

func (f *field) apply(rule *settings.ColumnRule, codec *values.Codec, inKey bool, placeholder []byte) {
	f.schema.Parameters = map[string]string{"masked": "true"}
	switch rule.Kind {
	case settings.Mask:
		mask := quote(strings.Repeat("*", rule.Length))
		if codec.Class != values.Character {
			// The column keeps its type, which has no asterisks.
			mask, f.schema.Optional = null, true
			maps.Copy(f.schema.Parameters, codec.Schema.Parameters)
		}
		f.reads, f.null, f.filler, f.unavailable = false, mask, mask, mask
		f.append = func(dst, _ []byte) ([]byte, error) { return append(dst, mask...), nil }
	case settings.Hash:
		if f.hash = HashName(rule); codec.Class != values.Character {
			*f.schema = values.Schema{Type: "string", Field: f.name, Optional: f.schema.Optional, Parameters: f.schema.Parameters}
			if f.unavailable = quote(strings.ToValidUTF8(string(placeholder), "\uFFFD")); !f.schema.Optional {
				f.filler = quote("")
			}
		}
		digits := 2 * rule.Algorithm.Size()
		// Debezium cuts a hash to the column's length. In a key, that would merge rows.
		if codec.Length > 0 && !inKey {
			digits = min(digits, codec.Length)
			f.schema.Parameters["truncateLength"] = strconv.Itoa(codec.Length)
		}
		f.append = hasher(rule, digits)
	case settings.Truncate:
		f.schema.Parameters = map[string]string{"truncateLength": strconv.Itoa(rule.Length)}
		f.append = func(dst, text []byte) ([]byte, error) {
			if codec.Class == values.Binary {
				return codec.Append(dst, text[:min(len(text), len(`\x`)+2*rule.Length)])
			}
			return codec.Append(dst, cutUTF16(text, rule.Length))
		}
	}
}

// HashName tells a rule's hashes from those of another algorithm or salt. It is no value's hash.
func HashName(rule *settings.ColumnRule) string {
	name := hmac.New(sha256.New, []byte(rule.Salt))
	name.Write(fmt.Appendf(nil, "rowferry hash %s %t", rule.Algorithm, rule.Serialized))
	return hex.EncodeToString(name.Sum(nil)[:8])
}

func hasher(rule *settings.ColumnRule, digits int) func(dst, text []byte) ([]byte, error) {
	digest, salt := rule.Algorithm.New(), []byte(rule.Salt)
	var sum []byte
	return func(dst, text []byte) ([]byte, error) {
		if rule.Serialized {
			text = javaSerialized(text)
		}
		digest.Reset()
		digest.Write(salt)
		digest.Write(text)
		sum = digest.Sum(sum[:0])
		end := len(dst) + 1 + digits
		return append(hex.AppendEncode(append(dst, '"'), sum)[:end], '"'), nil
	}
}

// cutUTF16 counts as Java does, but never leaves half a character.
func cutUTF16(text []byte, units int) []byte {
	for i := 0; i < len(text); {
		character, size := utf8.DecodeRune(text[i:])
		if units -= utf16.RuneLen(character); units < 0 {
			return text[:i]
		}
		i += size
	}
	return text
}

// javaSerialized is what ObjectOutputStream writes for a String: a header, a length, and
// each UTF-16 unit in Java's modified UTF-8.
func javaSerialized(text []byte) []byte {
	var body []byte
	for _, unit := range utf16.Encode(bytes.Runes(text)) {
		switch {
		case unit != 0 && unit < 0x80:
			body = append(body, byte(unit))
		case unit < 0x800:
			body = append(body, 0xC0|byte(unit>>6), 0x80|byte(unit&0x3F))
		default:
			body = append(body, 0xE0|byte(unit>>12), 0x80|byte(unit>>6&0x3F), 0x80|byte(unit&0x3F))
		}
	}
	if len(body) > math.MaxUint16 {
		return append(binary.BigEndian.AppendUint64([]byte{0xAC, 0xED, 0, 5, 0x7C}, uint64(len(body))), body...)
	}
	return append(binary.BigEndian.AppendUint16([]byte{0xAC, 0xED, 0, 5, 0x74}, uint16(len(body))), body...)
}
