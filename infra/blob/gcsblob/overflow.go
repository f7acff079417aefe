// Package gcsblob keeps events that are too large for their stream in Cloud Storage.
package gcsblob

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/storage/v1"
	"google.golang.org/grpc/codes"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/gcpcall"
)

// Overflow is a poller.Overflow.
type Overflow struct {
	objects        *storage.ObjectsService
	bucket, prefix string
}

// New takes what follows gs:// in a URL.
func New(ctx context.Context, target string) (*Overflow, error) {
	service, err := storage.NewService(ctx, gcpcall.Emulated("STORAGE_EMULATOR_HOST", "/storage/v1/")...)
	if err != nil {
		return nil, fmt.Errorf("connecting to Cloud Storage: %w", err)
	}
	bucket, prefix, _ := strings.Cut(target, "/")
	return &Overflow{service.Objects, bucket, strings.Trim(prefix, "/")}, nil
}

// Put implements poller.Overflow.
func (o *Overflow) Put(ctx context.Context, name string, body []byte) (string, error) {
	object := &storage.Object{Name: path.Join(o.prefix, name), ContentType: "application/json"}
	_, err := o.objects.Insert(o.bucket, object).Media(bytes.NewReader(body), googleapi.ChunkSize(0)).Context(ctx).Do()
	if err != nil {
		return "", gcpcall.Explain(err, "Cloud Storage bucket "+o.bucket, "roles/storage.objectUser")
	}
	return "gs://" + o.bucket + "/" + object.Name, nil
}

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
