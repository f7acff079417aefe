package gcsblob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/gcpcall"
)

// Open is an events.Opener for the URLs that Put returns.
func (o *Overflow) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	if !strings.HasPrefix(url, "gs://"+path.Join(o.bucket, o.prefix)+"/") {
		return nil, fmt.Errorf("%w, ROWFERRY_OVERFLOW", events.ErrOverflowOutside)
	}
	reply, err := o.objects.Get(o.bucket, strings.TrimPrefix(url, "gs://"+o.bucket+"/")).Context(ctx).Download()
	if gcpcall.Code(err) == codes.NotFound {
		return nil, fs.ErrNotExist
	} else if err != nil {
		return nil, gcpcall.Explain(err, "Cloud Storage bucket "+o.bucket, "roles/storage.objectViewer")
	}
	return reply.Body, nil
}
