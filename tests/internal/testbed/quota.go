package testbed

import "time"

// Quota admits 1,000 records or 1 MB a second for each unit, as a Kinesis shard and an Event Hubs unit do.
// Neither service says how it counts, so there are two ways. A request that finds any room is let in.
type Quota struct {
	// BySecond starts afresh each second. Otherwise it fills evenly, up to a second's worth.
	BySecond bool

	at             time.Time
	records, bytes float64 // used, in seconds of the rate
}

// Admit takes a request's share, or reports that there is none.
func (q *Quota) Admit(units float64, records, bytes int) bool {
	now := time.Now()
	if q.BySecond {
		now = now.Truncate(time.Second)
	}
	passed := now.Sub(q.at).Seconds()
	q.at, q.records, q.bytes = now, max(0, q.records-passed), max(0, q.bytes-passed)
	if max(q.records, q.bytes) >= 0.9999999 {
		return false
	}
	q.records, q.bytes = q.records+float64(records)/1e3/units, q.bytes+float64(bytes)/1e6/units
	return true
}
