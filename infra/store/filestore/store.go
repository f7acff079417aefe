// Package filestore keeps state in a local folder, one JSON file for each item.
package filestore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/rowferry/rowferry/infra/internal/disk"
	"github.com/rowferry/rowferry/poller"
)

const (
	lockName    = ".lock"
	lockTimeout = 5 * time.Second
	// maxStemBytes leaves room, in a file name of 255 bytes, for a hash and the extension.
	maxStemBytes = 160
)

// Store is a poller.Store that several processes may share.
type Store struct {
	dir   string
	sweep sync.Once
	// turn queues this process's writers, which would otherwise all poll for the lock.
	turn sync.Mutex
}

// New returns the store in dir, which the first write creates.
func New(dir string) *Store {
	return &Store{dir: dir}
}

// Get reads an item. It needs no lock, since a write replaces the whole file at once.
func (s *Store) Get(ctx context.Context, key string) (poller.Item, error) {
	if ctx.Err() != nil {
		return poller.Item{}, context.Cause(ctx)
	}
	content, err := os.ReadFile(s.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return poller.Item{}, poller.ErrNotFound
	} else if err != nil {
		return poller.Item{}, fmt.Errorf("read the state: %w", err)
	}
	var stored struct {
		Version string          `json:"version"`
		Value   json.RawMessage `json:"value"`
	}
	if json.Unmarshal(content, &stored) != nil || stored.Version == "" || stored.Value == nil {
		return poller.Item{}, fmt.Errorf("the state file %s is empty or corrupt; restore it, or remove it to go on as after a loss of the state", s.path(key))
	}
	return poller.Item{Value: stored.Value, Version: stored.Version}, nil
}

// Put writes an item if it has the given version.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	if !json.Valid(value) {
		return "", fmt.Errorf("the value for the state item %q is not JSON", key)
	}
	s.sweep.Do(func() { disk.SweepDrafts(s.dir) })
	newVersion := rand.Text()
	quotedKey, _ := json.Marshal(key)
	draft, err := disk.Draft(s.dir, fmt.Appendf(nil, `{"key":%s,"version":"%s","value":%s}`+"\n", quotedKey, newVersion, value))
	if err != nil {
		return "", fmt.Errorf("write the state: %w", err)
	}
	if err := s.change(ctx, key, version, func() error { return os.Rename(draft, s.path(key)) }); err != nil {
		_ = os.Remove(draft)
		return "", err
	}
	return newVersion, nil
}

// Delete removes an item if it has the given version.
func (s *Store) Delete(ctx context.Context, key, version string) error {
	if _, err := os.Stat(s.path(key)); version == "" || errors.Is(err, fs.ErrNotExist) {
		return poller.ErrConflict
	}
	return s.change(ctx, key, version, func() error { return os.Remove(s.path(key)) })
}

// Close does nothing: a Store keeps no file open.
func (s *Store) Close() error { return nil }

// change calls apply if the item has this version. Nothing is synced under the lock,
// because a process that is suspended while it holds the lock stops all others.
func (s *Store) change(ctx context.Context, key, version string, apply func() error) error {
	err := s.locked(ctx, func() error {
		current, err := s.Get(ctx, key)
		if err != nil && !errors.Is(err, poller.ErrNotFound) {
			return err
		}
		if current.Version != version {
			return poller.ErrConflict
		}
		return apply()
	})
	if err == nil {
		err = disk.SyncFolder(s.dir)
	}
	if err != nil && !errors.Is(err, poller.ErrConflict) {
		return fmt.Errorf("write the state: %w", err)
	}
	return err
}

func (s *Store) locked(ctx context.Context, work func() error) error {
	giveUp := time.Now().Add(lockTimeout)
	s.turn.Lock()
	defer s.turn.Unlock()
	lock, err := os.OpenFile(filepath.Join(s.dir, lockName), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := disk.Lock(ctx, lock, disk.Exclusive, time.Until(giveUp)); err != nil {
		return err
	}
	defer disk.Unlock(lock)
	return work()
}

// path gives each key a name of its own, even where the file system ignores letter case
// or normalises accents. It is a stored format, and must never change.
func (s *Store) path(key string) string {
	var stem []byte
	for i, c := range []byte(key) {
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '_' || c == '-' || c == '.' && i > 0 {
			stem = append(stem, c)
		} else {
			stem = fmt.Appendf(stem, "%%%02X", c)
		}
	}
	if len(stem) > maxStemBytes {
		stem = fmt.Appendf(stem[:maxStemBytes], "~%x", sha256.Sum256([]byte(key)))
	}
	return filepath.Join(s.dir, string(stem)+".json")
}
