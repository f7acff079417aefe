// Package statestore reads and changes a pipeline's state item, through rival writers and lost replies.
package statestore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/retry"
)

const rememberedWrites = 8

// Client reads and changes a pipeline's state item. It is safe for concurrent use.
type Client struct {
	mu   Mutex
	item item
}

// Mutex is held across calls to the store. It is a channel so that
// testing/synctest can move its clock while a goroutine waits for one.
type Mutex chan struct{}

// NewMutex returns one that is unlocked.
func NewMutex() Mutex { return make(Mutex, 1) }

// Lock waits for it.
func (l Mutex) Lock() { l <- struct{}{} }

// Unlock frees it.
func (l Mutex) Unlock() { <-l }

// New returns the client for the pipeline with this name. Call Load first.
func New(store poller.Store, name string) *Client {
	return &Client{item: item{store: store, key: name}, mu: NewMutex()}
}

// Load reads the state. An absent item is a blank one.
func (c *Client) Load(ctx context.Context) (state.State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refresh(ctx); err != nil {
		return state.State{}, err
	}
	return parse(c.item.value)
}

// Update applies change to the latest state exactly once, through rival writers and lost
// replies. It may call change again, each time on a fresh copy.
func (c *Client) Update(ctx context.Context, change func(*state.State) error) (state.State, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	token := rand.Text()[:12]
	var failure error
	for attempt, failures := 0, 0; ; attempt++ {
		next, err := parse(c.item.value)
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
		// A release of format 1 may still be at work on such a state, and knows no parts.
		if err = c.item.write(ctx, value, next.Format > 1 || len(value) > poller.MaxItemBytes); err == nil {
			return next, nil
		}
		if failure = err; !errors.Is(err, poller.ErrConflict) {
			failures++
		}
		if attempt > 0 && retry.Pause(ctx, min(attempt, retry.Few)-1) != nil {
			return state.State{}, fmt.Errorf("saving the pipeline's state: %w", failure)
		}
		if err := c.refresh(ctx); err != nil {
			return state.State{}, err
		}
	}
}

// Remove deletes the item if condition still holds for it, and reports whether it is gone.
func (c *Client) Remove(ctx context.Context, condition func(*state.State) bool) (bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for attempt := 0; c.item.version != ""; attempt++ {
		current, err := parse(c.item.value)
		if err != nil || !condition(&current) {
			return false, err
		}
		if err = c.item.remove(ctx); err != nil && (attempt == retry.Few || c.refresh(ctx) != nil) {
			return false, fmt.Errorf("deleting the pipeline's state: %w", err)
		}
	}
	return true, nil
}

func (c *Client) refresh(ctx context.Context) error {
	if err := c.item.read(ctx); err != nil {
		return fmt.Errorf("reading the pipeline's state: %w", err)
	}
	return nil
}
