package warehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// load leaves into as it is if the item is absent.
func load(ctx context.Context, store poller.Store, key string, into any) error {
	item, err := store.Get(ctx, key)
	if err == nil {
		err = json.Unmarshal(item.Value, into)
	}
	if err != nil && !errors.Is(err, poller.ErrNotFound) {
		return fmt.Errorf("reading %s in the state store: %w", key, err)
	}
	return nil
}

func loadSnapshots(ctx context.Context, store poller.Store, pipeline string, table settings.TableName) (records []events.Snapshot, err error) {
	err = load(ctx, store, events.SnapshotsKey(pipeline, table.Schema, table.Name), &records)
	return records, err
}
