package poller

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/shared/retry"
)

// Store is a key-value store with compare-and-swap. A key is any UTF-8 text of up to 512
// bytes, and a value is JSON of up to MaxItemBytes. Its methods may be called concurrently.
//
// A write whose reply is lost may have been applied, and may then return any error,
// ErrConflict included. Callers find out by reading.
type Store interface {
	// Get returns the latest write, or ErrNotFound.
	Get(ctx context.Context, key string) (Item, error)
	// Put writes value if the item has this version, or is absent and version is empty.
	// Otherwise it returns ErrConflict. No version is used twice, even after a Delete.
	Put(ctx context.Context, key string, value []byte, version string) (newVersion string, err error)
	// Delete removes the item if it has this version. Otherwise it returns ErrConflict.
	Delete(ctx context.Context, key, version string) error
	Close() error
}

// Item is a stored value and the version that a change to it must name.
type Item struct {
	Value   []byte
	Version string
}

// MaxItemBytes is the size of value that every Store accepts.
const MaxItemBytes = 380 << 10

// The answers of a Store that are no failures.
var (
	ErrNotFound = errors.New("no such item in the state store")
	ErrConflict = errors.New("the item in the state store has changed")
)

// Load reads any other item than the state. It leaves into as it is if there is none.
func Load(ctx context.Context, store Store, key string, into any) error {
	item, err := store.Get(ctx, key)
	if err == nil {
		err = json.Unmarshal(item.Value, into)
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		return fmt.Errorf("reading %s in the state store: %w", key, err)
	}
	return nil
}

// Swap changes such an item, which is the zero value if it is absent, and writes it if that made a
// difference. A reply may be lost, so change must leave its own result as it is.
func Swap[T any](ctx context.Context, store Store, key string, change func(*T) error) error {
	return swap(ctx, store, key, func(stored []byte) ([]byte, error) {
		var value T
		if err := json.Unmarshal(stored, &value); stored != nil && err != nil {
			return nil, fmt.Errorf("reading %s in the state store: %w", key, err)
		}
		before, _ := json.Marshal(value)
		err := change(&value)
		if after, _ := json.Marshal(value); !slices.Equal(before, after) {
			return after, err
		}
		return stored, err
	})
}

func swap(ctx context.Context, store Store, key string, change func(value []byte) ([]byte, error)) error {
	for attempt := 0; ; attempt++ {
		item, err := store.Get(ctx, key)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		value, err := change(item.Value)
		if err != nil || slices.Equal(value, item.Value) {
			return err
		}
		if _, err = store.Put(ctx, key, value, item.Version); err == nil || attempt == retry.Few {
			return err
		}
		if attempt > 0 && retry.Pause(ctx, attempt) != nil {
			return err
		}
	}
}

// Remove deletes any other item, unless it changes meanwhile.
func Remove(ctx context.Context, store Store, key string) (existed bool, _ error) {
	item, err := store.Get(ctx, key)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	if err == nil {
		err = store.Delete(ctx, key, item.Version)
	}
	if errors.Is(err, ErrConflict) {
		err = nil
	}
	return true, err
}
