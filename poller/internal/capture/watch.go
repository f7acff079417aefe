package capture

import (
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// NeedBarriers returns the IDs of the tables that a Watch has found stale or renamed.
func NeedBarriers(known, now poller.Watched) map[string]bool {
	ids := map[string]bool{}
	for _, entry := range append(state.Renamed(known.Signatures, now.Signatures), now.Stale...) {
		ids[entry.Table] = true
	}
	return ids
}
