package invocation

import (
	"os"
	"runtime/debug"
	"time"
)

const (
	usualGCPercent, eagerGCPercent = 100, 25
	// An idle run is over before this, and would only lose time.
	eagerGCAfter = 100 * time.Millisecond
)

// collectEagerly keeps garbage from doubling a heap that is mostly buffers, unless the user has set GOGC.
func collectEagerly() (stop func()) {
	if os.Getenv("GOGC") != "" {
		return func() {}
	}
	timer := time.AfterFunc(eagerGCAfter, func() { debug.SetGCPercent(eagerGCPercent) })
	return func() {
		if !timer.Stop() {
			debug.SetGCPercent(usualGCPercent)
		}
	}
}
