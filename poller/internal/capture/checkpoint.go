// Package capture holds the algorithms that every source shares: reading a checkpoint, choosing
// tables and matching them with the saved ones, and paging through a snapshot's key range.
// It has no SQL and no connection.
package capture

import (
	"fmt"

	"github.com/cespare/xxhash/v2"
)

// Identity names the server and database that a position is meaningful in. Its JSON is a stored format.
type Identity struct {
	System     string `json:"system"`
	Timeline   string `json:"timeline"`
	DatabaseID string `json:"database_id"`
}

// ShortHash is eight hexadecimal digits for a text. Stored names hold it, so it cannot change.
func ShortHash(text string) string { return fmt.Sprintf("%08x", uint32(xxhash.Sum64String(text))) }
