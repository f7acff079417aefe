// Package fileblob keeps oversize events in a local folder.
package fileblob

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/disk"
)

// Overflow is a poller.Overflow with a file for each event.
type Overflow struct {
	dir   string
	sweep sync.Once
}

// New returns the overflow in dir, which the first write creates.
func New(dir string) *Overflow {
	return &Overflow{dir: dir}
}

// Put replaces the file at name, a path below the folder, and returns its file:// URL.
func (o *Overflow) Put(_ context.Context, name string, body []byte) (string, error) {
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("the overflow name %q leads out of %s", name, o.dir)
	}
	path, err := filepath.Abs(filepath.Join(o.dir, name))
	if err == nil {
		o.sweep.Do(func() { disk.SweepDrafts(filepath.Dir(path)) })
		err = replace(path, body)
	}
	if err != nil {
		return "", fmt.Errorf("store an oversize event: %w", err)
	}
	return (&url.URL{Scheme: "file", Path: path}).String(), nil
}

func replace(path string, body []byte) error {
	draft, err := disk.Draft(filepath.Dir(path), body)
	if err != nil {
		return err
	}
	if err := os.Rename(draft, path); err != nil {
		_ = os.Remove(draft)
		return err
	}
	return disk.SyncFolder(filepath.Dir(path))
}

// Open is an events.Opener for the URLs that Put returns.
func (o *Overflow) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	return events.FileOpener(o.dir)(ctx, url)
}
