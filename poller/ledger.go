package poller

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/retry"
)

const rememberedWrites = 8

// Ledger reads and changes a pipeline's state item. It is safe for concurrent use.
type Ledger struct {
	store Store
	key   string

	mu   slowLock
	item Item // as last seen
}

// slowLock is a mutex that is held across calls to the store. It is a channel so that
// testing/synctest can move its clock while a goroutine waits for one.
type slowLock chan struct{}

func newSlowLock() slowLock { return make(slowLock, 1) }
func (l slowLock) Lock()    { l <- struct{}{} }
func (l slowLock) Unlock()  { <-l }

// NewLedger returns the ledger of the pipeline with this name. Call Load first.
func NewLedger(store Store, name string) *Ledger {
	return &Ledger{store: store, key: name, mu: newSlowLock()}
}

// Load reads the state. An absent item is a blank one.
func (l *Ledger) Load(ctx context.Context) (state.State, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.refresh(ctx); err != nil {
		return state.State{}, err
	}
	return state.Parse(l.item.Value)
}

// Update applies change to the latest state exactly once, through rival writers and lost
// replies. It may call change again, each time on a fresh copy.
func (l *Ledger) Update(ctx context.Context, change func(*state.State) error) (state.State, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	token := rand.Text()[:12]
	var failure error
	for attempt, failures := 0, 0; ; attempt++ {
		next, err := state.Parse(l.item.Value)
		if err != nil || slices.Contains(next.Writes, token) {
			return next, err
		}
		if failures > retry.Few {
			return state.State{}, fmt.Errorf("saving the pipeline's state: %w", failure)
		}
		if err := change(&next); err != nil {
			return next, err
		}
		next.Writes = append(next.Writes[max(0, len(next.Writes)-rememberedWrites+1):], token)
		value, err := json.Marshal(next)
		if err != nil {
			return state.State{}, err
		}
		if len(value) > MaxItemBytes {
			return state.State{}, fmt.Errorf("the pipeline's state would take %d bytes, and a store holds %d: divide the tables among several pipelines", len(value), MaxItemBytes)
		}
		version, err := l.store.Put(ctx, l.key, value, l.item.Version)
		if err == nil {
			l.item = Item{Value: value, Version: version}
			return next, nil
		}
		if failure = err; !errors.Is(err, ErrConflict) {
			failures++
		}
		if attempt > 0 && retry.Pause(ctx, min(attempt, retry.Few)-1) != nil {
			return state.State{}, fmt.Errorf("saving the pipeline's state: %w", failure)
		}
		if err := l.refresh(ctx); err != nil {
			return state.State{}, err
		}
	}
}

// remove deletes the item if doomed still holds for it, and reports whether it is gone.
func (l *Ledger) remove(ctx context.Context, doomed func(*state.State) bool) (bool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for attempt := 0; l.item.Version != ""; attempt++ {
		current, err := state.Parse(l.item.Value)
		if err != nil || !doomed(&current) {
			return false, err
		}
		if err = l.store.Delete(ctx, l.key, l.item.Version); err == nil {
			l.item = Item{}
		} else if attempt == retry.Few || l.refresh(ctx) != nil {
			return false, fmt.Errorf("deleting the pipeline's state: %w", err)
		}
	}
	return true, nil
}

func (l *Ledger) refresh(ctx context.Context) error {
	item, err := l.store.Get(ctx, l.key)
	if err != nil && !errors.Is(err, ErrNotFound) {
		return fmt.Errorf("reading the pipeline's state: %w", err)
	}
	l.item = item
	return nil
}

// Swap replaces the value of any other item by what change makes of it, which is nil if
// the item is absent. A reply may be lost, so change must leave its own result as it is.
func Swap(ctx context.Context, store Store, key string, change func(value []byte) ([]byte, error)) error {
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
