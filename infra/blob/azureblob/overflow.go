// Package azureblob keeps oversize events in a container of Azure Blob Storage.
package azureblob

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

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
