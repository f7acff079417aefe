package statestore

import (
	"context"
	"fmt"
	"maps"

	"github.com/rowferry/rowferry/poller"
)

// pageDestinations makes a page full. It never changes after that, so no destination is on two.
const pageDestinations = 250

// Lanes is each destination's number of lanes, in pages beside the state.
type Lanes struct {
	store    poller.Store
	pipeline string
	// counts has what was read so far, and full counts the pages that need no further reading.
	counts map[string]int
	full   int
}

// NewLanes reads nothing.
func NewLanes(store poller.Store, pipeline string) *Lanes {
	return &Lanes{store: store, pipeline: pipeline, counts: map[string]int{}}
}

// LoadLanes returns all of a pipeline's.
func LoadLanes(ctx context.Context, store poller.Store, pipeline string) (map[string]int, error) {
	l := NewLanes(store, pipeline)
	err := l.load(ctx)
	return l.counts, err
}

func (l *Lanes) key(page int) string {
	if page == 0 {
		return l.pipeline + "/lanes"
	}
	return fmt.Sprintf("%s/lanes/%d", l.pipeline, page)
}

// take reports whether a page is full.
func (l *Lanes) take(page map[string]int) bool {
	if maps.Copy(l.counts, page); len(page) < pageDestinations {
		return false
	}
	l.full++
	return true
}

func (l *Lanes) load(ctx context.Context) error {
	for {
		var page map[string]int
		if err := poller.Load(ctx, l.store, l.key(l.full), &page); err != nil || !l.take(page) {
			return err
		}
	}
}

// Pin saves a destination's number of lanes unless it has one, and returns the one that it then has.
func (l *Lanes) Pin(ctx context.Context, destination string, lanes int) (int, error) {
	for {
		if pinned, found := l.counts[destination]; found {
			return pinned, nil
		}
		var page map[string]int
		if err := poller.Swap(ctx, l.store, l.key(l.full), func(stored *map[string]int) error {
			if page = *stored; len(page) < pageDestinations {
				page = map[string]int{destination: lanes}
				maps.Copy(page, *stored)
				*stored = page
			}
			return nil
		}); err != nil {
			return 0, err
		}
		l.take(page)
	}
}

// RemoveLanes starts with the last page, so that a kill leaves none that cannot be found.
func RemoveLanes(ctx context.Context, store poller.Store, pipeline string) error {
	l := NewLanes(store, pipeline)
	err := l.load(ctx)
	for page := l.full; page >= 0 && err == nil; page-- {
		_, err = poller.Remove(ctx, store, l.key(page))
	}
	return err
}
