package settings

import (
	"regexp"
	"strings"
	"unicode/utf16"
)

const maxTopicLength = 249

// Topic joins names, and renames the result if TOPIC_REGEX matches it.
func (f *Format) Topic(parts ...string) string {
	topic := cleanTopic(strings.Join(parts, f.TopicDelimiter))
	if expression := f.TopicRegex.expression; expression != nil && expression.MatchString(topic) {
		return cleanTopic(expression.ReplaceAllString(topic, groupNumber.ReplaceAllString(f.TopicReplacement, "$${$1}")))
	}
	return topic
}

// In $1_log, Java sees the first group, and Go one named 1_log.
var groupNumber = regexp.MustCompile(`\$(\d)`)

// TopicPattern is a regular expression that must match a whole topic, in its own letter case.
type TopicPattern struct {
	text       string
	expression *regexp.Regexp
}

func (p TopicPattern) String() string { return p.text }

// Decode reads a setting's value.
func (p *TopicPattern) Decode(text string) (err error) {
	p.text = text
	p.expression, err = regexp.Compile(`^(?:` + text + `)$`)
	return err
}

// cleanTopic does as Debezium does, by UTF-16 units.
func cleanTopic(name string) string {
	var topic []byte
	for _, unit := range utf16.Encode([]rune(name)) {
		switch {
		case 'a' <= unit && unit <= 'z', 'A' <= unit && unit <= 'Z', '0' <= unit && unit <= '9', unit == '.', unit == '-':
			topic = append(topic, byte(unit))
		default:
			topic = append(topic, '_')
		}
	}
	return string(topic[:min(len(topic), maxTopicLength)])
}
