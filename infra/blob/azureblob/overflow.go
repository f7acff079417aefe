// Package azureblob keeps oversize events in a container of Azure Blob Storage.
package azureblob

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
	"github.com/rowferry/rowferry/shared/settings"
)

// attemptTimeout allows for an event of hundreds of megabytes.
const attemptTimeout = time.Minute

var validName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$`)

// Overflow is a poller.Overflow with a blob for each event.
type Overflow struct {
	client                     *container.Client
	account, container, prefix string
}

// New returns the overflow under a container's prefix, which is a folder and may be empty.
// The account is a name or a host.
func New(cfg azureconfig.Config, account, containerName, prefix string) (*Overflow, error) {
	host, valid := azurecall.Host(account, "blob.core.windows.net")
	if !valid || !validName.MatchString(containerName) {
		return nil, settings.Errorf("write a blob container as azblob://ACCOUNT/CONTAINER/prefix, where CONTAINER is 3 to 63 lower-case letters, digits and inner dashes")
	}
	if err := azurecall.CheckStorage(cfg, account); err != nil {
		return nil, err
	}
	if prefix = strings.Trim(prefix, "/"); prefix != "" {
		prefix += "/"
	}
	o := &Overflow{account: account, container: containerName, prefix: prefix}
	options := &container.ClientOptions{ClientOptions: azurecall.Options(cfg, attemptTimeout)}
	var err error
	if cfg.Storage == "" {
		if o.client, err = container.NewClient("https://"+host+"/"+containerName, azurecall.Credential(cfg), options); err != nil {
			return nil, err
		}
	} else if o.client, err = container.NewClientFromConnectionString(cfg.Storage, containerName, options); err != nil {
		return nil, azurecall.Unreadable(azureconfig.StorageVariable)
	}
	return o, nil
}

// Put writes the blob and returns its azblob:// URL.
func (o *Overflow) Put(ctx context.Context, name string, body []byte) (string, error) {
	name = o.prefix + name
	_, err := o.client.NewBlockBlobClient(name).Upload(ctx, streaming.NopCloser(bytes.NewReader(body)), &blockblob.UploadOptions{
		HTTPHeaders: &blob.HTTPHeaders{BlobContentType: new("application/json")},
	})
	if err != nil {
		return "", azurecall.Explain(err, o.resource(), "Storage Blob Data Contributor")
	}
	return "azblob://" + o.account + "/" + o.container + "/" + name, nil
}

func (o *Overflow) resource() string {
	return fmt.Sprintf("blob container %q in the account %s", o.container, o.account)
}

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
