package main

import (
	"context"
	"strings"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/infra/azureconfig"
	"github.com/rowferry/rowferry/infra/bloboverflow"
	"github.com/rowferry/rowferry/infra/clickhouse"
	"github.com/rowferry/rowferry/infra/hubcapture"
	"github.com/rowferry/rowferry/infra/pgwarehouse"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// addWarehouses adds what apply and verify need, which no function runs.
func addWarehouses(host *invocation.Host) {
	postgres := func(_ context.Context, url string) (warehouse.Engine, error) { return pgwarehouse.New(url) }
	host.Warehouses = map[string]invocation.Opener[warehouse.Engine]{
		"postgres": postgres, "postgresql": postgres,
		"clickhouse": func(_ context.Context, url string) (warehouse.Engine, error) { return clickhouse.New(url) },
	}
	type opener = func(feed.Options) feed.Feed
	from := func(files hubcapture.Files) opener {
		return func(options feed.Options) feed.Feed { return hubcapture.Feed(files, options) }
	}
	host.Captures = map[string]invocation.Opener[opener]{
		"file": func(_ context.Context, dir string) (opener, error) { return from(hubcapture.Folder(dir)), nil },
		"azblob": func(_ context.Context, target string) (opener, error) {
			account, path, _ := strings.Cut(target, "/")
			container, prefix, _ := strings.Cut(path, "/")
			blobs, err := bloboverflow.New(azureconfig.Load(), account, container, prefix)
			return from(blobs), err
		},
	}
}
