package events

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
)

// Shape is a table's columns and key at one time. The pipeline saves each shape in its state store,
// under [ShapeKey], before it publishes the first event that has it.
type Shape struct {
	Schema  string   `json:"schema"`
	Table   string   `json:"table"`
	Columns []Column `json:"columns"`
	// Key names the key's columns in the key's own order. It is empty for a table without a key.
	Key []string `json:"key"`
	// Connector is that of its events, and tells whose types the columns have.
	Connector string `json:"connector,omitempty"`
}

// Column is one column of a [Shape].
type Column struct {
	Name string `json:"name"`
	// Type is the database's own type as declared, such as numeric(10,2).
	Type     string `json:"type"`
	Nullable bool   `json:"nullable"`
	// Connect is the Kafka Connect schema of the column's values.
	Connect json.RawMessage `json:"connect"`

	// Number stays with a column through a rename. It is zero if the source cannot tell.
	Number int `json:"number,omitempty"`
	// Default is the value of the rows that are older than the column, as an event would have it.
	// Without one that is NULL, unless DefaultUnknown says that the source cannot tell.
	Default        json.RawMessage `json:"default,omitempty"`
	DefaultUnknown bool            `json:"default_unknown,omitempty"`
	// GeneratedFrom names the columns that a generated one is made from. Once a rule hides one of those, events leave it out.
	GeneratedFrom []string `json:"generated_from,omitempty"`
	// Unavailable is the placeholder for a value that an event lacks, if the type can hold one.
	Unavailable json.RawMessage `json:"unavailable,omitempty"`
	// Encoding is base64, base64-url-safe or hex, for bytes that are published as a string.
	Encoding string `json:"encoding,omitempty"`
	// Hash is set if a column rule hashes the values, which are then text whatever Type says.
	// It changes with the rule's algorithm and salt, and is empty in the shapes of releases before it was added.
	Hash string `json:"hash,omitempty"`
}

// Fingerprint returns the name that events give the shape in [Source.SchemaVersion]: the first 16 hex
// digits of the SHA-256 of its JSON. It is empty if the shape has no JSON, because a Connect is invalid.
func (s Shape) Fingerprint() string {
	encoded, err := json.Marshal(s)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

// ShapeKey returns the state store's key for one of a pipeline's shapes.
func ShapeKey(pipeline, fingerprint string) string {
	return pipeline + "/shapes/" + fingerprint
}
