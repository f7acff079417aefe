package poller

import (
	"fmt"
	"time"
)

// NextEpoch is for a source that renumbers its changes. It returns the epoch for the state, and as positions have it.
func (r *Run) NextEpoch() (uint64, string) {
	epoch := nextEpoch(r.State().Epoch)
	return epoch, formatEpoch(epoch)
}

// nextEpoch is from the clock, since the last one may have been lost with the state.
func nextEpoch(known uint64) uint64 { return max(uint64(time.Now().UnixMilli()), known+1) }

func formatEpoch(epoch uint64) string { return fmt.Sprintf("%012x", epoch) }
