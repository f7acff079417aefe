// Package invocation is what each invocation does, whether a command or a cloud's function makes it.
package invocation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/fileoverflow"
	"github.com/rowferry/rowferry/infra/filestore"
	"github.com/rowferry/rowferry/infra/filestream"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// Stream is a poller.Stream that can also be read.
type Stream interface {
	poller.Stream
	// Tail visits the records from the oldest on. It returns at the end, unless it is to follow.
	Tail(ctx context.Context, follow bool, visit func(events.Record) error) error
	// Feed reads from a saved place in each shard.
	Feed(options feed.Options) feed.Feed
}

// Opener makes an adapter for what follows a URL's scheme. It contacts nothing.
type Opener[T any] func(ctx context.Context, target string) (T, error)

// Host is what one binary can reach. Each cloud adds itself, so that a binary links only its own.
type Host struct {
	// The adapters, by URL scheme.
	Streams   map[string]Opener[Stream]
	Stores    map[string]Opener[poller.Store]
	Overflows map[string]Opener[poller.Overflow]
	// Secrets fetch a secret's text, by the prefix of the reference to it.
	Secrets map[string]func(ctx context.Context, reference string) (string, error)
	// SignIns make a database password, by the value of SOURCE_AUTH.
	SignIns map[string]func(ctx context.Context, hostPort, user string) (string, error)
	// Roots know the certificate authorities of some database hosts, and return nil for others.
	Roots []func(ctx context.Context, host string) (*x509.CertPool, error)
	// Fanouts return nil for the name of another cloud's function.
	Fanouts []Opener[snapshot.Fanout]
	// Warehouses take a whole URL, by its scheme, and Captures are for Event Hubs Capture's files. Only the command has them.
	Warehouses map[string]Opener[warehouse.Engine]
	Captures   map[string]Opener[func(feed.Options) feed.Feed]
}

// NewHost returns a host that reaches nothing yet.
func NewHost() *Host {
	return &Host{
		Streams: map[string]Opener[Stream]{}, Stores: map[string]Opener[poller.Store]{}, Overflows: map[string]Opener[poller.Overflow]{},
		Secrets: map[string]func(context.Context, string) (string, error){},
		SignIns: map[string]func(context.Context, string, string) (string, error){},
	}
}

// AddFiles is for a machine whose disk lasts, which a function's does not.
func (h *Host) AddFiles() {
	h.Streams["file"] = func(_ context.Context, path string) (Stream, error) { return filestream.New(path), nil }
	h.Stores["file"] = func(_ context.Context, dir string) (poller.Store, error) { return filestore.New(dir), nil }
	h.Overflows["file"] = func(_ context.Context, dir string) (poller.Overflow, error) { return fileoverflow.New(dir), nil }
}

// secret returns the way to fetch the secret that a value refers to, or nil if it refers to none.
func (h *Host) secret(value string) func(ctx context.Context, reference string) (string, error) {
	for prefix, fetch := range h.Secrets {
		if strings.HasPrefix(value, prefix) {
			return fetch
		}
	}
	return nil
}

// Reveal returns the secret that a value refers to, or else the value itself.
func (h *Host) Reveal(ctx context.Context, value string) (string, error) {
	if fetch := h.secret(value); fetch != nil {
		return fetch(ctx, value)
	}
	return value, nil
}

// addRoots supplies a provider's authorities to a connection that names none.
func (h *Host) addRoots(ctx context.Context, config *tls.Config, server string) (err error) {
	for i := 0; i < len(h.Roots) && config.RootCAs == nil && err == nil; i++ {
		config.RootCAs, err = h.Roots[i](ctx, server)
	}
	return err
}

// opener picks the adapter for a setting.
func opener[T any](setting string, location settings.Location, adapters map[string]Opener[T]) (func(context.Context) (T, error), error) {
	open, ok := adapters[location.Scheme]
	if ok {
		return func(ctx context.Context) (T, error) { return open(ctx, location.Target) }, nil
	}
	schemes := strings.Join(slices.Sorted(maps.Keys(adapters)), "://, ") + "://"
	if location.Scheme == "file" {
		return nil, settings.Errorf("%s%s is unset or a file, and a function's disk does not last: set it to %s", settings.Prefix, setting, schemes)
	}
	return nil, settings.Errorf("%s%s starts with %.20s://, which this binary does not know: use %s", settings.Prefix, setting, location.Scheme, schemes)
}
