package filestream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rowferry/rowferry/infra/internal/disk"
)

const (
	appendTimeout = 5 * time.Second
	cutTimeout    = time.Second
)

// file is one event file, open for appending.
type file struct {
	path string

	mu       sync.Mutex
	handle   *os.File
	syncer   *syncer
	identity os.FileInfo
	listed   bool // its entry in the folder is known to be durable
	// uncached is how far its pages were given back.
	uncached int64
}

func (f *file) prepare(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.open(); err != nil {
		return err
	}
	return f.cutTornLine(ctx)
}

func (f *file) add(ctx context.Context, lines [][]byte) (pendingWrite, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.open(); err != nil {
		return pendingWrite{}, err
	}
	if err := f.cutTornLine(ctx); err != nil {
		return pendingWrite{}, err
	}
	if err := f.write(ctx, lines); err != nil {
		return pendingWrite{}, errors.Join(err, f.cutTornLine(ctx))
	}
	if !f.listed {
		if err := disk.SyncFolder(filepath.Dir(f.path)); err != nil {
			return pendingWrite{}, err
		}
		f.listed = true
	}
	f.uncache()
	return f.syncer.wrote(), nil
}

// uncache keeps a large backlog from pushing all else out of the system's cache, and spares
// the writes a search for fresh memory. A reader that keeps up still finds its lines there.
func (f *file) uncache() {
	const cachedBytes = 32 << 20
	if end, err := f.handle.Seek(0, io.SeekCurrent); err == nil && end-f.uncached > 2*cachedBytes {
		disk.Uncache(f.handle, f.uncached, end-cachedBytes-f.uncached)
		f.uncached = end - cachedBytes
	}
}

// open makes sure that the handle is of the file now at the path, which may have been rotated.
func (f *file) open() error {
	if f.handle != nil {
		if current, err := os.Stat(f.path); err == nil && os.SameFile(current, f.identity) {
			return nil
		}
		if err := f.close(); err != nil {
			return err
		}
	}
	if err := disk.MakeFolder(filepath.Dir(f.path)); err != nil {
		return err
	}
	handle, err := os.OpenFile(f.path, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if f.identity, err = inspect(handle); err != nil {
		return errors.Join(err, handle.Close())
	}
	f.handle, f.syncer, f.listed, f.uncached = handle, &syncer{handle: handle}, false, f.identity.Size()
	return nil
}

// inspect refuses whatever a mistyped path might name.
func inspect(handle *os.File) (os.FileInfo, error) {
	info, err := handle.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; name a file, and print its events with rowferry tail", handle.Name())
	}
	ours, err := holdsEvents(handle)
	if err == nil && !ours {
		err = fmt.Errorf("%s holds something other than events; name another file, or move this one away", handle.Name())
	}
	return info, err
}

func (f *file) close() error {
	handle := f.handle
	if f.handle = nil; handle == nil {
		return nil
	}
	return errors.Join(f.syncer.latest().wait(), handle.Close())
}

// cutTornLine removes whatever follows the last newline. If a suspended appender keeps
// it from doing so, it leaves the fragment for write to deal with.
func (f *file) cutTornLine(ctx context.Context) error {
	if end, size, err := f.measure(); err != nil || end == size {
		return err
	}
	// It may be another's write in progress, so look again once nobody is writing.
	if err := disk.Lock(ctx, f.handle, disk.Exclusive, cutTimeout); errors.Is(err, disk.ErrLocked) {
		return nil
	} else if err != nil {
		return err
	}
	defer disk.Unlock(f.handle)
	end, size, err := f.measure()
	if err != nil || end == size {
		return err
	}
	if _, err := inspect(f.handle); err != nil {
		return err
	}
	return f.handle.Truncate(end)
}

func (f *file) measure() (linesEnd, size int64, err error) {
	info, err := f.handle.Stat()
	if err != nil {
		return 0, 0, err
	}
	linesEnd, err = wholeLinesEnd(f.handle, info.Size())
	return linesEnd, info.Size(), err
}

func (f *file) write(ctx context.Context, lines [][]byte) error {
	if err := disk.Lock(ctx, f.handle, disk.Shared, appendTimeout); err != nil {
		return err
	}
	defer disk.Unlock(f.handle)
	// os.File would finish a short write with a second one, and another's lines could land between.
	n, err := unix.Writev(int(f.handle.Fd()), lines)
	for errors.Is(err, syscall.EINTR) {
		n, err = unix.Writev(int(f.handle.Fd()), lines)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f.path, err)
	}
	end, err := f.handle.Seek(0, io.SeekCurrent)
	if err == nil && n > 0 {
		err = f.blankFragment(end - int64(n))
	}
	size := 0
	for _, piece := range lines {
		size += len(piece)
	}
	if err == nil && n < size {
		err = fmt.Errorf("write %s: only %d of %d bytes fit; free some disk space", f.path, n, size)
	}
	return err
}

// blankFragment handles a write at start that landed behind a torn line, as when another
// appender was killed a moment before. Spaces in place of the fragment leave a line of valid JSON.
func (f *file) blankFragment(start int64) error {
	from, err := wholeLinesEnd(f.handle, start)
	if err != nil || from == start {
		return err
	}
	// A handle in append mode cannot write in place.
	handle, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	info, err := handle.Stat()
	if err == nil && !os.SameFile(info, f.identity) {
		err = fmt.Errorf("%s was replaced during a write", f.path)
	}
	if err == nil {
		_, err = handle.WriteAt(bytes.Repeat([]byte{' '}, int(start-from)), from)
	}
	return errors.Join(err, handle.Close())
}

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
