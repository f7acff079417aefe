package azureblob

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
)

// Open is an events.Opener for the URLs that Put returns.
func (o *Overflow) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	name, inside := strings.CutPrefix(url, "azblob://"+o.account+"/"+o.container+"/"+o.prefix)
	if !inside {
		return nil, fmt.Errorf("%w, ROWFERRY_OVERFLOW", events.ErrOverflowOutside)
	}
	return o.Read(ctx, name)
}

// Read opens a blob by its name below the prefix.
func (o *Overflow) Read(ctx context.Context, name string) (io.ReadCloser, error) {
	reply, err := o.client.NewBlobClient(o.prefix+name).DownloadStream(ctx, nil)
	if azurecall.Code(err) == "BlobNotFound" {
		return nil, fmt.Errorf("%s in the %s: %w", name, o.resource(), fs.ErrNotExist)
	} else if err != nil {
		return nil, o.explainRead(err)
	}
	return reply.NewRetryReader(ctx, nil), nil
}

// List visits every blob below the prefix.
func (o *Overflow) List(ctx context.Context, visit func(name string, size int64)) error {
	for pages := o.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{Prefix: &o.prefix}); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return o.explainRead(err)
		}
		for _, item := range page.Segment.BlobItems {
			visit(strings.TrimPrefix(*item.Name, o.prefix), *item.Properties.ContentLength)
		}
	}
	return nil
}

func (o *Overflow) explainRead(err error) error {
	return azurecall.Explain(err, o.resource(), "Storage Blob Data Reader")
}
