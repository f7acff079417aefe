package statestore

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rowferry/rowferry/poller"
)

// item is the state's JSON in a store. Its large members lie in parts, which never change, and the main item names
// them. So one compare-and-swap still decides a write, and a write costs only the members that it changed.
type item struct {
	store poller.Store
	key   string

	// value is the whole JSON as last seen, and version is the main item's. Both are empty if it is absent.
	value   []byte
	version string
	index   index
	// parts are by digest.
	parts map[string]part
	// tried holds the numbers that writes have used since the last one that is known to have succeeded.
	tried []int
}

// index is the main item's member "parts". Its JSON is a stored format.
type index struct {
	// Items holds the numbers of each part's items, by its digest.
	Items map[string][]int `json:"items,omitempty"`
	// Next is above every number that was in use. An item from there on is of a write that is under way, or that failed.
	Next int `json:"next"`
	// Obsolete holds the versions of the items that may remain to be deleted.
	Obsolete map[int]string `json:"obsolete,omitempty"`
}

func (i *item) partKey(number int) string { return fmt.Sprintf("%s/parts/%d", i.key, number) }

// read starts again if a write takes a part away meanwhile.
func (i *item) read(ctx context.Context) error {
	for incomplete := ""; ; {
		main, err := i.store.Get(ctx, i.key)
		if err != nil && !errors.Is(err, poller.ErrNotFound) {
			return err
		}
		if err = i.assemble(ctx, main); !errors.Is(err, errMissingPart) || main.Version == incomplete {
			return err
		}
		incomplete = main.Version
	}
}

func (i *item) assemble(ctx context.Context, main poller.Item) (err error) {
	var stored struct{ Parts index }
	_ = json.Unmarshal(main.Value, &stored) // state.Parse explains an item that is damaged.
	value, parts := main.Value, map[string]part{}
	for digest, numbers := range stored.Parts.Items {
		known := i.parts[digest]
		if !slices.Equal(known.numbers, numbers) {
			if known, err = i.readPart(ctx, digest, numbers); err != nil {
				return err
			}
		}
		value, parts[digest] = bytes.ReplaceAll(value, reference(digest), known.text), known
	}
	i.value, i.version, i.index, i.parts = value, main.Version, stored.Parts, parts
	return nil
}

// write replaces what was last seen, or returns poller.ErrConflict. Unless divide is set, the main item holds all.
func (i *item) write(ctx context.Context, value []byte, divide bool) (err error) {
	main, texts := value, map[string][]byte{}
	if divide {
		main = extractParts(value, texts)
	}
	_ = i.sweep(ctx) // What remains stays on the list.
	next, parts := index{Items: map[string][]int{}, Next: i.index.Next, Obsolete: map[int]string{}}, map[string]part{}
	maps.Copy(next.Obsolete, i.index.Obsolete)
	for digest, old := range i.parts {
		for n, number := range old.numbers {
			if texts[digest] == nil {
				next.Obsolete[number] = old.versions[n]
			}
		}
	}
	if i.tried != nil || !maps.EqualFunc(texts, i.parts, func([]byte, part) bool { return true }) {
		if err := i.passAbandoned(ctx, &next); err != nil {
			return err
		}
	}
	for digest, text := range texts {
		known, found := i.parts[digest]
		if !found {
			if known, err = i.writePart(ctx, text, &next); err != nil {
				return err
			}
		}
		parts[digest], next.Items[digest] = known, known.numbers
	}
	if next.Next > 0 {
		text, _ := json.Marshal(next) // It holds only text and numbers.
		main = slices.Concat(main[:len(main)-1], []byte(`,"parts":`), text, []byte("}"))
	}
	version, err := i.store.Put(ctx, i.key, main, i.version)
	if err == nil {
		i.value, i.version, i.index, i.parts, i.tried = value, version, next, parts, nil
		_ = i.sweep(ctx)
	}
	return err
}

// passAbandoned makes obsolete the items of other writes. Those can no longer succeed once this one has.
func (i *item) passAbandoned(ctx context.Context, next *index) error {
	pass := func(number int) error {
		other, err := i.store.Get(ctx, i.partKey(number))
		if err == nil {
			next.Obsolete[number] = other.Version
		}
		return err
	}
	// A write that began from an old main item may have used numbers below Next, where nobody else looks.
	used := slices.Concat(slices.Collect(maps.Values(i.index.Items))...)
	for _, number := range i.tried {
		if number < next.Next && !slices.Contains(used, number) {
			if err := pass(number); err != nil && !errors.Is(err, poller.ErrNotFound) {
				return err
			}
		}
	}
	for ; ; next.Next++ {
		if err := pass(next.Next); errors.Is(err, poller.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// sweep deletes the obsolete items.
func (i *item) sweep(ctx context.Context) error {
	for number, version := range i.index.Obsolete {
		if err := i.store.Delete(ctx, i.partKey(number), version); err != nil && !errors.Is(err, poller.ErrConflict) {
			return err
		}
		delete(i.index.Obsolete, number)
	}
	return nil
}

// remove deletes a main item that has no parts left, or returns poller.ErrConflict.
func (i *item) remove(ctx context.Context) error {
	last := index{Next: i.index.Next, Obsolete: map[int]string{}}
	if err := errors.Join(i.sweep(ctx), i.passAbandoned(ctx, &last)); err != nil {
		return err
	}
	if err := i.store.Delete(ctx, i.key, i.version); err != nil {
		return err
	}
	*i = item{store: i.store, key: i.key, index: index{Obsolete: last.Obsolete}}
	return i.sweep(ctx)
}
