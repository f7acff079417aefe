package merge

import (
	"log/slog"
	"sync"
)

// Warnings logs each once. It is safe for concurrent use.
type Warnings struct {
	log  *slog.Logger
	mu   sync.Mutex
	seen map[string]bool
	// All may be read once nothing warns any more.
	All []string
}

// NewWarnings has a list that is empty, and not nil, for the sake of JSON.
func NewWarnings(log *slog.Logger) *Warnings {
	return &Warnings{log: log, seen: map[string]bool{}, All: []string{}}
}

// Warn logs a message, unless it has before.
func (w *Warnings) Warn(message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.seen[message] {
		w.All, w.seen[message] = append(w.All, message), true
		w.log.Warn(message)
	}
}
