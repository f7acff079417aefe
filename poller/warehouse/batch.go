package warehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"unsafe"

	"github.com/rowferry/rowferry/shared/settings"
)

// batchBytes bounds a batch. Two are in memory at a time.
const batchBytes = 16 << 20

// changeBytes is what a change costs besides its values, with its position and its place.
const changeBytes = int(unsafe.Sizeof(change{})) + 96

// batch is what one transaction writes.
type batch struct {
	// followsGap says that messages before it have expired unread.
	followsGap bool
	memory     arena
	tables     map[settings.TableName]*[]change
	count      int
	parked     []Parked
	cursors    map[string]string
}

func newBatch() *batch { return &batch{tables: map[settings.TableName]*[]change{}} }

func (b *batch) size() int { return b.memory.size + (b.count+len(b.parked))*changeBytes }

func (b *batch) add(c change) {
	changes := b.tables[c.layout.name]
	if changes == nil {
		changes = new([]change)
		b.tables[c.layout.name] = changes
	}
	*changes, b.count = append(*changes, c), b.count+1
}

func (c *change) stop(reason error, cure string) error {
	return Stopf("the message at %s in %s cannot be applied: %w. %sROWFERRY_WAREHOUSE_ON_BAD_MESSAGE=park puts such messages in a table, and goes on", c.offset, c.shard, reason, cure)
}

func (c *change) parked(pipeline string, reason error) Parked {
	return Parked{Pipeline: pipeline, Shard: c.shard, Offset: c.offset, Reason: reason.Error(), Message: c.message}
}

// writer writes one batch at a time.
type writer struct {
	*catalog
	// saved are the cursors that the warehouse has.
	saved  map[string]string
	parked int64
}

// write saves the cursors with the rows, or without transactions after them.
func (w *writer) write(ctx context.Context, b *batch) error {
	err := w.atomically(ctx, func() error {
		for source, changes := range b.tables {
			if err := w.merge(ctx, source, *changes, true); err != nil {
				return err
			}
		}
		return w.finish(ctx, b)
	})
	if errors.As(err, new(*RefusedError)) && !errors.As(err, new(*StopError)) {
		for source, changes := range b.tables {
			if err := w.sift(ctx, source, *changes, b); err != nil {
				return err
			}
		}
		err = w.atomically(ctx, func() error { return w.finish(ctx, b) })
	}
	if err == nil {
		maps.Copy(w.saved, b.cursors)
		w.parked += int64(len(b.parked))
	}
	return err
}

func (w *writer) finish(ctx context.Context, b *batch) error {
	if err := w.distrust(ctx, b); err != nil {
		return err
	}
	for _, message := range b.parked {
		if err := w.park(ctx, message); err != nil {
			return err
		}
	}
	maps.DeleteFunc(b.cursors, func(shard, cursor string) bool { return w.saved[shard] == cursor })
	return w.engine.SaveCursors(ctx, w.settings.Name, b.cursors)
}

// distrust keeps every snapshot that has begun from being swept after, if its rows may be among the lost or parked messages.
func (w *writer) distrust(ctx context.Context, b *batch) error {
	parksRow := slices.ContainsFunc(b.parked, func(p Parked) bool { return mayBeSnapshotRow(p.Message) })
	if !parksRow && !b.followsGap {
		return nil
	}
	begun, err := w.lastBegun(ctx)
	if err != nil || begun <= w.saved[gapCursor] {
		return err
	}
	if b.cursors[gapCursor] = begun; parksRow {
		w.warn("a row of a snapshot was parked, so no snapshot that has begun is swept after: take another once the cause is mended")
	}
	return nil
}

// mayBeSnapshotRow includes a message that is too damaged to tell.
func mayBeSnapshotRow(message []byte) bool {
	var e envelope
	e.scan(message)
	return string(e.op) == "r" || !json.Valid(message)
}

// writable copies an adapter's map, which may be nil or its own.
func writable(pairs map[string]string) map[string]string {
	own := make(map[string]string, len(pairs))
	maps.Copy(own, pairs)
	return own
}

// sift applies changes by halves, down to those with a value that the warehouse refuses.
func (w *writer) sift(ctx context.Context, source settings.TableName, changes []change, b *batch) error {
	err := w.atomically(ctx, func() error { return w.merge(ctx, source, changes, true) })
	switch half := len(changes) / 2; {
	case !errors.As(err, new(*RefusedError)) || errors.As(err, new(*StopError)):
		return err
	case half > 0:
		if err := w.sift(ctx, source, changes[:half], b); err != nil {
			return err
		}
		return w.sift(ctx, source, changes[half:], b)
	}
	if err = fmt.Errorf("it is an event of %s, and %w", source, err); w.settings.WarehouseOnBadMessage != "park" {
		return changes[0].stop(err, "ROWFERRY_WAREHOUSE_TEXT_COLUMNS keeps a column as text; ")
	}
	b.parked = append(b.parked, changes[0].parked(w.settings.Name, err))
	return nil
}
