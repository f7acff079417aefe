package kinesis

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rowferry/rowferry/poller"
)

const maxKeyCharacters = 256

// partitionKey picks a row's shard. Order between releases depends on it: it must never change.
func partitionKey(m *poller.Message) string {
	key := keyText(m)
	if fits(key) {
		return string(key)
	}
	sum := sha256.Sum256(key)
	return hex.EncodeToString(sum[:])
}

// recordSize is what Kinesis counts: the data and the partition key.
func recordSize(m *poller.Message) int {
	if key := keyText(m); fits(key) {
		return len(m.Value) + len(key)
	}
	return len(m.Value) + 2*sha256.Size
}

func keyText(m *poller.Message) []byte {
	if key := m.RowKey(); len(key) > 0 {
		return key
	}
	return []byte(m.Topic)
}

// fits counts UTF-16 units, the strictest reading of "256 Unicode characters".
func fits(key []byte) bool {
	if len(key) == 0 || !utf8.Valid(key) {
		return false
	}
	units := len(key)
	if units > maxKeyCharacters {
		units = 0
		for _, r := range string(key) {
			units += utf16.RuneLen(r)
		}
	}
	return units <= maxKeyCharacters
}

// messageKey undoes partitionKey where it can. A hash or a topic may look like a JSON number.
func messageKey(partitionKey string) json.RawMessage {
	if strings.IndexAny(partitionKey, `{["`) != 0 || !json.Valid([]byte(partitionKey)) {
		return nil
	}
	return json.RawMessage(partitionKey)
}
