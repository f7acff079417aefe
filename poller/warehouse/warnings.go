package warehouse

import (
	"log/slog"
	"slices"
	"sync"
)

// warnings logs each once. It is safe for concurrent use.
type warnings struct {
	log *slog.Logger
	mu  sync.Mutex
	all []string
}

func (w *warnings) warn(message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.all, message) {
		w.all = append(w.all, message)
		w.log.Warn(message)
	}
}
