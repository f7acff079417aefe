package state

import (
	"time"
)

// Lease admits one run until it expires.
type Lease struct {
	Holder  string    `json:"holder"`
	Expires time.Time `json:"expires"`
	// Renewed is by its holder's clock, and shows when that was wrong.
	Renewed time.Time `json:"renewed,omitzero"`
}

// MostSkew is how far ahead another run's clock may be, before the times that it stored are not believed.
const MostSkew = time.Minute

// NewLease returns one that lasts from now.
func NewLease(holder string, now time.Time, length time.Duration) *Lease {
	return &Lease{Holder: holder, Expires: now.Add(length).UTC(), Renewed: now.UTC()}
}

// Live reports whether the lease is someone's at this time. One from the future is not:
// a dead run would block the pipeline for as long as its clock was wrong.
func (l *Lease) Live(now time.Time) bool {
	return l != nil && now.Before(l.Expires) && l.Renewed.Before(now.Add(MostSkew))
}

// HeldBy reports whether holder took the lease last, even if it has expired.
func (l *Lease) HeldBy(holder string) bool { return l != nil && l.Holder == holder }
