package main

import (
	"context"
	"strings"

	"github.com/rowferry/rowferry/functions/internal/host"
	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/blob/azureblob"
	"github.com/rowferry/rowferry/infra/clickhouse"
	"github.com/rowferry/rowferry/infra/pgwarehouse"
	"github.com/rowferry/rowferry/infra/stream/hubcapture"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// addWarehouses adds what apply and verify need, which no function runs.
func addWarehouses(h *host.Host) {
	postgres := func(_ context.Context, url string) (warehouse.Engine, error) { return pgwarehouse.New(url) }
	h.Warehouses = map[string]host.Opener[warehouse.Engine]{
		"postgres": postgres, "postgresql": postgres,
		"clickhouse": func(_ context.Context, url string) (warehouse.Engine, error) { return clickhouse.New(url) },
	}
	h.Captures = map[string]host.Opener[feed.Reader]{
		"file": func(_ context.Context, dir string) (feed.Reader, error) {
			return hubcapture.Reader{Files: hubcapture.Folder(dir)}, nil
		},
		"azblob": func(_ context.Context, target string) (feed.Reader, error) {
			account, path, _ := strings.Cut(target, "/")
			container, prefix, _ := strings.Cut(path, "/")
			blobs, err := azureblob.New(azureconfig.Load(), account, container, prefix)
			return hubcapture.Reader{Files: blobs}, err
		},
	}
}
