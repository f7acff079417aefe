package eventhubs

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

const closeTimeout = time.Second

// namespace makes clients, and keeps a connection to each hub for as long as it works.
type namespace struct {
	name, host       string
	credential       azcore.TokenCredential
	connectionString string

	mu        sync.Mutex
	producers map[string]*producer
	closing   sync.WaitGroup
}

type producer struct {
	client *azeventhubs.ProducerClient
	users  sync.WaitGroup
}

func newNamespace(cfg azureconfig.Config, name, hub string) (*namespace, error) {
	host, valid := azurecall.Host(name, "servicebus.windows.net")
	if !valid {
		return nil, settings.Errorf("write an event hub as eventhubs://NAMESPACE/HUB, where NAMESPACE is its name or its host")
	}
	n := &namespace{name: name, host: host, credential: azurecall.Credential(cfg), producers: map[string]*producer{}}
	if cfg.EventHubs == "" {
		return n, nil
	}
	const variable = azureconfig.EventHubsVariable
	if err := azurecall.CheckResolved(variable, cfg.EventHubs); err != nil {
		return nil, err
	}
	parsed, err := azeventhubs.ParseConnectionString(cfg.EventHubs)
	switch {
	case err != nil:
		return nil, azurecall.Unreadable(variable)
	case !parsed.Emulator && !azurecall.SameResource(parsed.FullyQualifiedNamespace, name):
		return nil, settings.Errorf("%s is for another namespace than %q: correct one of them, or unset it to use the managed identity", variable, name)
	case parsed.EntityPath != nil && !strings.EqualFold(*parsed.EntityPath, hub):
		return nil, settings.Errorf("%s is for another event hub than %q: use that hub's, or the namespace's", variable, hub)
	}
	// The SDK refuses a hub that is named twice.
	for field := range strings.SplitSeq(cfg.EventHubs, ";") {
		if !strings.HasPrefix(strings.ToLower(field), "entitypath=") {
			n.connectionString += field + ";"
		}
	}
	return n, nil
}

func (n *namespace) resource(hub string) string {
	return fmt.Sprintf("event hub %q in the namespace %s", hub, n.name)
}

// produce calls use with the hub's client, and explains its error.
func (n *namespace) produce(hub string, use func(*azeventhubs.ProducerClient) error) error {
	p, err := n.acquire(hub)
	if err != nil {
		return err
	}
	defer p.users.Done()
	if err = use(p.client); err == nil {
		return nil
	}
	explained := explain(err, n.resource(hub), "Azure Event Hubs Data Sender")
	if poller.IsTemporary(explained) && !isBusy(err) {
		// The SDK does not replace a connection that fails while it opens a link.
		n.mu.Lock()
		defer n.mu.Unlock()
		n.retire(hub, p)
	}
	return explained
}

func (n *namespace) acquire(hub string) (_ *producer, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.producers[hub]
	if p == nil {
		p = &producer{}
		// Only the Publisher knows whether this run may still publish.
		options := &azeventhubs.ProducerClientOptions{ApplicationID: "rowferry", RetryOptions: azeventhubs.RetryOptions{MaxRetries: -1}}
		if n.connectionString != "" {
			p.client, err = azeventhubs.NewProducerClientFromConnectionString(n.connectionString, hub, options)
		} else {
			p.client, err = azeventhubs.NewProducerClient(n.host, hub, n.credential, options)
		}
		if err != nil {
			return nil, err
		}
		n.producers[hub] = p
	}
	p.users.Add(1)
	return p, nil
}

// retire closes a client once the other lanes have their answers. The caller holds the lock.
func (n *namespace) retire(hub string, p *producer) {
	if n.producers[hub] != p {
		return
	}
	delete(n.producers, hub)
	n.closing.Go(func() {
		p.users.Wait()
		closeQuickly(p.client)
	})
}

func (n *namespace) close() {
	n.mu.Lock()
	for hub, p := range n.producers {
		n.retire(hub, p)
	}
	n.mu.Unlock()
	n.closing.Wait()
}

func (n *namespace) consumer(hub string) (*azeventhubs.ConsumerClient, error) {
	options := &azeventhubs.ConsumerClientOptions{ApplicationID: "rowferry", RetryOptions: azeventhubs.RetryOptions{RetryDelay: 200 * time.Millisecond}}
	if n.connectionString != "" {
		return azeventhubs.NewConsumerClientFromConnectionString(n.connectionString, hub, azeventhubs.DefaultConsumerGroup, options)
	}
	return azeventhubs.NewConsumerClient(n.host, hub, azeventhubs.DefaultConsumerGroup, n.credential, options)
}

// closeQuickly ignores a failure, since nothing is buffered.
func closeQuickly(client interface{ Close(context.Context) error }) {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	_ = client.Close(ctx)
}
