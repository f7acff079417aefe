package merge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// Load leaves into as it is if the item is absent.
func Load(ctx context.Context, store poller.Store, key string, into any) error {
	item, err := store.Get(ctx, key)
	if err == nil {
		err = json.Unmarshal(item.Value, into)
	}
	if err != nil && !errors.Is(err, poller.ErrNotFound) {
		return fmt.Errorf("reading %s in the state store: %w", key, err)
	}
	return nil
}

// LoadSnapshots returns the records of a table's finished snapshots.
func LoadSnapshots(ctx context.Context, store poller.Store, pipeline string, table settings.TableName) (records []events.Snapshot, err error) {
	err = Load(ctx, store, events.SnapshotsKey(pipeline, table.Schema, table.Name), &records)
	return records, err
}

// Writable copies an adapter's map, which may be nil or its own.
func Writable(pairs map[string]string) map[string]string {
	own := make(map[string]string, len(pairs))
	maps.Copy(own, pairs)
	return own
}
