package state

import (
	"cmp"
	"slices"
	"time"
)

// UnitRate is what a Kinesis shard or an Event Hubs unit admits.
const UnitRate = 1_000_000

// Allowance is how fast the stream takes messages, in bytes a second. A message counts as at least 1,000 bytes.
type Allowance struct {
	// Rate is what may be sent. It is zero until the stream has throttled.
	Rate float64 `json:"rate,omitempty"`
	// Ceiling is what the stream took when it last throttled.
	Ceiling float64 `json:"ceiling,omitempty"`
	// Penalty is the time that a refusal costs, as when the stream asks to be left alone. Pause is what remains of such a wait.
	Penalty time.Duration `json:"penalty,omitempty"`
	Pause   time.Duration `json:"pause,omitempty"`
	// Shut says that it refuses all, and has not said for how long. One message at a time then finds out.
	Shut bool `json:"shut,omitempty"`
}

// Divide gives each of some senders an equal share.
func (a Allowance) Divide(senders int) []Allowance {
	if senders > 1 {
		a.Rate, a.Ceiling = a.Rate/float64(senders), cmp.Or(a.Ceiling, UnitRate)/float64(senders)
	}
	return slices.Repeat([]Allowance{a}, senders)
}

// Combine undoes Divide, with what each sender has learned since.
func Combine(shares []Allowance) (whole Allowance) {
	for _, share := range shares {
		whole.Rate, whole.Ceiling = whole.Rate+share.Rate, whole.Ceiling+share.Ceiling
		whole.Penalty, whole.Pause = max(whole.Penalty, share.Penalty), max(whole.Pause, share.Pause)
		whole.Shut = whole.Shut || share.Shut
	}
	if whole.Rate == 0 {
		return Allowance{}
	}
	return whole
}
