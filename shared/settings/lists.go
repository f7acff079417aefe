package settings

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Words is a comma-separated list, without its spaces and empty entries.
type Words []string

// Decode reads a setting's value.
func (w *Words) Decode(text string) error {
	*w = nil
	for word := range strings.SplitSeq(text, ",") {
		if word = strings.TrimSpace(word); word != "" {
			*w = append(*w, word)
		}
	}
	return nil
}

// Pattern is a regular expression that must match a whole name, in any letter case.
type Pattern struct {
	Text       string
	expression *regexp.Regexp
}

// Match reports whether the pattern matches all of name.
func (p Pattern) Match(name string) bool { return p.expression.MatchString(name) }

// Patterns is a comma-separated list, in which \, is a comma.
type Patterns []Pattern

// Decode reads a setting's value.
func (p *Patterns) Decode(text string) error {
	var words Words
	_ = words.Decode(strings.ReplaceAll(text, `\,`, "\x00"))
	*p = nil
	for _, word := range words {
		word = strings.ReplaceAll(word, "\x00", ",")
		expression, err := regexp.Compile(`(?is)^(?:` + word + `)$`)
		if err != nil {
			return fmt.Errorf("%q is no regular expression in Go's syntax: %w", word, err)
		}
		*p = append(*p, Pattern{word, expression})
	}
	return nil
}

// Match reports whether any pattern matches all of name.
func (p Patterns) Match(name string) bool {
	return slices.ContainsFunc(p, func(pattern Pattern) bool { return pattern.Match(name) })
}

// String is the list in one spelling, whatever the order and letter case of its patterns.
func (p Patterns) String() string { return sorted(p.spellings(), ",") }

// caseMatters finds the syntax in which a capital means something else, as in \S and (?U).
var caseMatters = regexp.MustCompile(`\\[A-Za-z]|\(\?`)

func (p Patterns) spellings() (all []string) {
	for _, pattern := range p {
		text := strings.ReplaceAll(pattern.Text, ",", `\,`)
		if !caseMatters.MatchString(text) {
			text = strings.ToLower(text)
		}
		all = append(all, text)
	}
	return all
}

// KeyColumns is Debezium's message.key.columns.
type KeyColumns []KeyRule

// KeyRule gives the tables that match Table a key of Columns, in that order.
type KeyRule struct {
	Table   Patterns
	Columns Patterns
}

// Decode reads a setting's value.
func (k *KeyColumns) Decode(text string) error {
	*k = nil
	for entry := range strings.SplitSeq(text, ";") {
		if strings.TrimSpace(entry) == "" {
			continue
		}
		var rule KeyRule
		colon := strings.LastIndex(entry, ":")
		if err := errors.Join(rule.Table.Decode(entry[:max(colon, 0)]), rule.Columns.Decode(entry[colon+1:])); err != nil {
			return err
		}
		if len(rule.Table) == 0 || len(rule.Columns) == 0 {
			return fmt.Errorf("write %q as schema.table:column,column", entry)
		}
		*k = append(*k, rule)
	}
	return nil
}

// String is the list in one spelling. The order of a key's columns counts.
func (k KeyColumns) String() string {
	var entries []string
	for _, rule := range k {
		entries = append(entries, rule.Table.String()+":"+strings.Join(rule.Columns.spellings(), ","))
	}
	return sorted(entries, ";")
}
