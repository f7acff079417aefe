package main

import (
	"context"

	"github.com/rowferry/rowferry/functions/internal/host"
	"github.com/rowferry/rowferry/infra/blob/fileblob"
	"github.com/rowferry/rowferry/infra/store/filestore"
	"github.com/rowferry/rowferry/infra/stream/filestream"
	"github.com/rowferry/rowferry/poller"
)

// addFiles is for a machine whose disk lasts, which a function's does not.
func addFiles(h *host.Host) {
	h.Streams["file"] = func(_ context.Context, path string) (poller.Stream, error) { return filestream.New(path), nil }
	h.Stores["file"] = func(_ context.Context, dir string) (poller.Store, error) { return filestore.New(dir), nil }
	h.Overflows["file"] = func(_ context.Context, dir string) (poller.Overflow, error) { return fileblob.New(dir), nil }
}
