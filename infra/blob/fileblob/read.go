package fileblob

import (
	"context"
	"io"

	"github.com/rowferry/rowferry/events"
)

// Open is an events.Opener for the URLs that Put returns.
func (o *Overflow) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	return events.FileOpener(o.dir)(ctx, url)
}
