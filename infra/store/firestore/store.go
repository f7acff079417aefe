// Package firestore keeps a pipeline's state in a Firestore collection.
package firestore

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"time"

	"cloud.google.com/go/firestore"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"

	"github.com/rowferry/rowferry/infra/internal/gcpcall"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	callTimeout = 5 * time.Second
	longestID   = 1000
)

// Store is a poller.Store. A version is a document's update time.
type Store struct {
	client     *firestore.Client
	collection *firestore.CollectionRef
}

// document has a nonce, because a write that changes nothing keeps the old update time.
type document struct {
	Value string `firestore:"value"`
	Nonce string `firestore:"nonce"`
}

// New takes what follows firestore:// in a URL: PROJECT/COLLECTION, or PROJECT/DATABASE/COLLECTION.
func New(ctx context.Context, target string, options ...option.ClientOption) (*Store, error) {
	parts := strings.Split(strings.Trim(target, "/"), "/")
	if len(parts) == 2 {
		parts = []string{parts[0], firestore.DefaultDatabaseID, parts[1]}
	}
	if len(parts) != 3 || parts[1] == "" {
		return nil, settings.Errorf("write ROWFERRY_STATE as firestore://PROJECT/COLLECTION, or firestore://PROJECT/DATABASE/COLLECTION")
	}
	client, err := firestore.NewClientWithDatabase(ctx, parts[0], parts[1], options...)
	if err != nil {
		return nil, fmt.Errorf("connecting to Firestore: %w", err)
	}
	return &Store{client, client.Collection(parts[2])}, nil
}

// reference avoids the ids that Firestore refuses: with a slash, of dots alone, like __x__, or too long.
func (s *Store) reference(key string) *firestore.DocumentRef {
	id := url.PathEscape(key)
	if len(id) > longestID || strings.Trim(id, ".") == "" || strings.HasPrefix(id, "__") {
		id = fmt.Sprintf("#%x", sha256.Sum256([]byte(key)))
	}
	return s.collection.Doc(id)
}

// Get implements poller.Store.
func (s *Store) Get(ctx context.Context, key string) (poller.Item, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	snapshot, err := s.reference(key).Get(ctx)
	// A missing database is NotFound too, but comes with no snapshot.
	if snapshot != nil && !snapshot.Exists() {
		return poller.Item{}, poller.ErrNotFound
	}
	if err != nil {
		return poller.Item{}, s.explain(err)
	}
	var stored document
	if snapshot.DataTo(&stored) != nil || stored.Nonce == "" {
		return poller.Item{}, fmt.Errorf("the Firestore document %s was not written by rowferry: choose another collection or ROWFERRY_NAME", snapshot.Ref.Path)
	}
	return poller.Item{Value: []byte(stored.Value), Version: snapshot.UpdateTime.Format(time.RFC3339Nano)}, nil
}

// Put implements poller.Store.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	return s.write(ctx, version, func(ctx context.Context, unchanged firestore.Precondition) (*firestore.WriteResult, error) {
		if version == "" {
			return s.reference(key).Create(ctx, document{string(value), rand.Text()})
		}
		return s.reference(key).Update(ctx, []firestore.Update{{Path: "value", Value: string(value)}, {Path: "nonce", Value: rand.Text()}}, unchanged)
	})
}

// Delete implements poller.Store.
func (s *Store) Delete(ctx context.Context, key, version string) error {
	if version == "" {
		return poller.ErrConflict
	}
	_, err := s.write(ctx, version, func(ctx context.Context, unchanged firestore.Precondition) (*firestore.WriteResult, error) {
		return s.reference(key).Delete(ctx, unchanged)
	})
	return err
}

func (s *Store) write(ctx context.Context, version string, call func(context.Context, firestore.Precondition) (*firestore.WriteResult, error)) (string, error) {
	updated, err := time.Parse(time.RFC3339Nano, version)
	if err != nil && version != "" {
		return "", poller.ErrConflict
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := call(ctx, firestore.LastUpdateTime(updated))
	switch code := gcpcall.Code(err); {
	case err == nil:
		return result.UpdateTime.Format(time.RFC3339Nano), nil
	case code == codes.AlreadyExists, code == codes.Aborted, version != "" && (code == codes.FailedPrecondition || code == codes.NotFound):
		return "", poller.ErrConflict
	}
	return "", s.explain(err)
}

// Close implements poller.Store.
func (s *Store) Close() error { return s.client.Close() }

func (s *Store) explain(err error) error {
	return gcpcall.Explain(err, "Firestore collection "+s.collection.Path, "roles/datastore.user")
}
