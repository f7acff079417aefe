package events

import "time"

// Snapshot records a finished snapshot of one table. The pipeline's state store holds a
// table's latest ones under [SnapshotsKey], as a JSON array with the newest last.
//
// Once a consumer has applied every event up to LastPosition, from every shard, and if Where
// is empty, it may remove that table's rows whose position is below FirstPosition. With a Where,
// it may remove only those of them that lie in a part of Scope.
type Snapshot struct {
	// ID differs for each request.
	ID     string `json:"id"`
	Schema string `json:"schema"`
	Table  string `json:"table"`
	// Where is the condition that limited it, if any did.
	Where         string    `json:"where,omitempty"`
	FirstPosition Position  `json:"first_position"`
	LastPosition  Position  `json:"last_position"`
	FinishedAt    time.Time `json:"finished_at"`
	// Rows counts those read. The stream may hold some of them twice.
	Rows int64 `json:"rows"`

	// Number rises by one with each record of the table, so that a consumer can tell when it has missed one. It is zero in those of early releases.
	Number int64 `json:"number,omitempty"`
	// SchemaVersion names the table's [Shape] as of LastPosition, even if it has no rows.
	SchemaVersion string `json:"schema_version,omitempty"`
	// Scope holds the parts of the table that changed without events, as when a partition is dropped.
	// With a Where, the snapshot read all that is now in them. Without one, it lists only those that are Retired.
	Scope []Part `json:"scope,omitempty"`
}

// NoRows is the Where of a record that only announces a table's new shape.
const NoRows = "false"

// Part is the rows of a table that are within all of its Bounds.
type Part struct {
	// Bounds is empty if the part cannot be described. Only a snapshot without a Where then lets a consumer remove its rows.
	Bounds []Bound `json:"bounds,omitempty"`
	// Retired says that its partition was dropped or detached. An archive may keep its rows.
	Retired bool `json:"retired,omitempty"`
}

// Bound limits one column, which no rule hides. A NULL is within none.
// Values are text as Postgres writes it in UTC, such as 42, 2024-01-31 or 2024-01-31 00:00:00+00.
type Bound struct {
	Column string `json:"column"`
	// From is inclusive and To exclusive, and either may be absent. The column is an integer, a decimal, a date or a timestamp.
	From string `json:"from,omitempty"`
	To   string `json:"to,omitempty"`
	// In lists the values instead. The column may then also be a UUID, a boolean, or text that is compared byte by byte.
	In []string `json:"in,omitempty"`
}

// SnapshotsKey returns the state store's key for the finished snapshots of one of a pipeline's tables.
func SnapshotsKey(pipeline, schema, table string) string {
	return pipeline + "/snapshots/" + schema + "." + table
}
