package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/rowferry/rowferry/shared/retry"
)

// Mode is a kind of advisory lock.
type Mode int

// Many may hold a Shared lock, or one an Exclusive one.
const (
	Shared    Mode = syscall.LOCK_SH
	Exclusive Mode = syscall.LOCK_EX
)

// ErrLocked means that another process kept a lock for as long as the caller would wait.
var ErrLocked = errors.New("another process holds its lock; if that process is suspended, resume or end it")

// Lock locks an open file until Unlock, Close or the death of the process.
// It polls, because a blocked flock call cannot be cancelled.
func Lock(ctx context.Context, file *os.File, mode Mode, timeout time.Duration) error {
	start := time.Now()
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := syscall.Flock(int(file.Fd()), int(mode)|syscall.LOCK_NB)
		switch {
		case err == nil:
			return nil
		case !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR):
			return fmt.Errorf("lock %s: %w", file.Name(), err)
		case time.Since(start) >= timeout:
			return fmt.Errorf("%s: %w", file.Name(), ErrLocked)
		}
		if retry.Sleep(ctx, pause) != nil {
			return fmt.Errorf("wait for the lock of %s: %w", file.Name(), context.Cause(ctx))
		}
	}
}

// Unlock releases a lock, which cannot fail while the file is open.
func Unlock(file *os.File) {
	_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
}
