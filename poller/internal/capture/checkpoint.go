// Package capture holds the algorithms that every source shares: reading a checkpoint, choosing
// tables and matching them with the saved ones, and paging through a snapshot's key range.
// It has no SQL and no connection.
package capture

// Identity names the server and database that a position is meaningful in. Its JSON is a stored format.
type Identity struct {
	System     string `json:"system"`
	Timeline   string `json:"timeline"`
	DatabaseID string `json:"database_id"`
}
