package filestream

import (
	"os"
	"sync"
	"sync/atomic"
)

// syncer lets one sync serve every write before it, while further writes go on.
type syncer struct {
	handle *os.File
	writes atomic.Int64

	mu     sync.Mutex
	synced int64
	// failure stays: the system reports a lost write only once, and not necessarily to its writer.
	failure error
}

type pendingWrite struct {
	*syncer
	number int64
}

func (s *syncer) wrote() pendingWrite  { return pendingWrite{s, s.writes.Add(1)} }
func (s *syncer) latest() pendingWrite { return pendingWrite{s, s.writes.Load()} }

// wait returns once the write is on disk.
func (w pendingWrite) wait() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil && w.synced < w.number {
		w.synced = w.writes.Load()
		w.failure = w.handle.Sync()
	}
	return w.failure
}
