// Package naming is for the names of streams in which {topic} stands for a message's topic.
package naming

import (
	"regexp"
	"strings"
)

// Placeholder stands for the topic.
const Placeholder = "{topic}"

// PerTopic reports whether a name stands for a stream for each topic.
func PerTopic(name string) bool { return strings.Contains(name, Placeholder) }

// For returns the name of one topic's stream.
func For(name, topic string) string { return strings.ReplaceAll(name, Placeholder, topic) }

// Pattern matches the names of the streams of the topics with this prefix. Its first group is the topic.
func Pattern(name, prefix string) *regexp.Regexp {
	topic := "(" + regexp.QuoteMeta(prefix) + ".+)"
	return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(name), regexp.QuoteMeta(Placeholder), topic) + "$")
}
