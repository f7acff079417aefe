// Package aztable keeps state in a table of Azure Table Storage.
package aztable

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/data/aztables"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	role           = "Storage Table Data Contributor"
	attemptTimeout = 3 * time.Second
)

var validName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9]{2,62}$`)

// Store is a poller.Store on one table. A version is an entity's ETag.
type Store struct {
	client   *aztables.Client
	resource string
}

// New returns the store in an existing table. The account is a name or a host.
func New(cfg azureconfig.Config, account, table string) (*Store, error) {
	host, valid := azurecall.Host(account, "table.core.windows.net")
	if !valid || !validName.MatchString(table) {
		return nil, settings.Errorf("write an Azure table as aztable://ACCOUNT/TABLE, where TABLE is 3 to 63 letters and digits and starts with a letter")
	}
	if err := azurecall.CheckStorage(cfg, account); err != nil {
		return nil, err
	}
	options := &aztables.ClientOptions{ClientOptions: azurecall.Options(cfg, attemptTimeout)}
	var service *aztables.ServiceClient
	var err error
	if cfg.Storage == "" {
		if service, err = aztables.NewServiceClient("https://"+host, azurecall.Credential(cfg), options); err != nil {
			return nil, err
		}
	} else if service, err = aztables.NewServiceClientFromConnectionString(cfg.Storage, options); err != nil {
		return nil, azurecall.Unreadable(azureconfig.StorageVariable)
	}
	return &Store{client: service.NewClient(table), resource: fmt.Sprintf("Azure table %q in the account %s", table, account)}, nil
}

// Get reads an item.
func (s *Store) Get(ctx context.Context, key string) (poller.Item, error) {
	partition, row := address(key)
	reply, err := s.client.GetEntity(ctx, partition, row, nil)
	if isAbsent(err) {
		return poller.Item{}, poller.ErrNotFound
	} else if err != nil {
		return poller.Item{}, s.explain(err)
	}
	value, ours := decode(reply.Value)
	if !ours || !isETag(string(reply.ETag)) {
		return poller.Item{}, fmt.Errorf("the item %q of the %s was not written by rowferry; remove it, or use another table or pipeline name", key, s.resource)
	}
	return poller.Item{Value: value, Version: string(reply.ETag)}, nil
}

// Put writes an item if it has the given version.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	entity, err := json.Marshal(encode(key, value))
	if err != nil {
		return "", err
	}
	if version == "" {
		reply, err := s.client.AddEntity(ctx, entity, nil)
		return string(reply.ETag), s.explain(err)
	}
	if !isETag(version) {
		return "", poller.ErrConflict
	}
	reply, err := s.client.UpdateEntity(ctx, entity, &aztables.UpdateEntityOptions{IfMatch: new(azcore.ETag(version)), UpdateMode: aztables.UpdateModeReplace})
	return string(reply.ETag), s.explain(err)
}

// Delete removes an item if it has the given version.
func (s *Store) Delete(ctx context.Context, key, version string) error {
	if !isETag(version) {
		return poller.ErrConflict
	}
	partition, row := address(key)
	_, err := s.client.DeleteEntity(ctx, partition, row, &aztables.DeleteEntityOptions{IfMatch: new(azcore.ETag(version))})
	return s.explain(err)
}

// Close does nothing: the connections belong to the SDK.
func (s *Store) Close() error { return nil }

// isETag keeps out "" and "*", which would switch the condition off.
func isETag(version string) bool { return strings.HasPrefix(version, `W/"`) }

// isAbsent is false for a missing table, which has the same status.
func isAbsent(err error) bool {
	code := azurecall.Code(err)
	return code == "ResourceNotFound" || code == "EntityNotFound"
}

func (s *Store) explain(err error) error {
	switch code := azurecall.Code(err); {
	case err == nil:
		return nil
	case code == "EntityAlreadyExists" || code == "UpdateConditionNotSatisfied" || isAbsent(err):
		return poller.ErrConflict
	}
	return azurecall.Explain(err, s.resource, role)
}
