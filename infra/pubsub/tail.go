package pubsub

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/api/iterator"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/attributes"
	"github.com/rowferry/rowferry/infra/internal/naming"
)

const (
	// quietTime stands for the end of a topic, which Pub/Sub does not tell.
	quietTime = 5 * time.Second
	// seekTime is how long the service may take to replay what a topic retains.
	seekTime   = time.Minute
	readerRole = "roles/pubsub.editor"
)

// Tail reads through a subscription of its own, so it takes no consumer's messages.
// It sees earlier ones only as far as the topic retains them.
func (s *Stream) Tail(ctx context.Context, follow bool, visit func(events.Record) error) error {
	topics, err := s.topics(ctx)
	if err == nil && len(topics) == 0 {
		err = status.Error(codes.NotFound, "no topic matches")
	}
	if err != nil {
		return explain(err, s.topic, readerRole)
	}
	var mu sync.Mutex
	readers, ctx := errgroup.WithContext(ctx)
	for _, topic := range topics {
		readers.Go(func() error {
			return s.read(ctx, topic, follow, func(record events.Record) error {
				mu.Lock()
				defer mu.Unlock()
				return visit(record)
			})
		})
	}
	return readers.Wait()
}

func (s *Stream) topics(ctx context.Context) (names []string, _ error) {
	prefix := "projects/" + s.project + "/topics/"
	if !naming.PerTopic(s.topic) {
		return []string{prefix + s.topic}, nil
	}
	pattern := naming.Pattern(prefix+s.topic, "")
	for all := s.client.TopicAdminClient.ListTopics(ctx, &pubsubpb.ListTopicsRequest{Project: "projects/" + s.project}); ; {
		topic, err := all.Next()
		if errors.Is(err, iterator.Done) {
			return names, nil
		}
		if err != nil {
			return nil, err
		}
		if pattern.MatchString(topic.Name) {
			names = append(names, topic.Name)
		}
	}
}

// subscribe makes a subscription that starts with what its topic retains.
func (s *Stream) subscribe(ctx context.Context, subscription *pubsubpb.Subscription) error {
	admin := s.client.SubscriptionAdminClient
	if _, err := admin.CreateSubscription(ctx, subscription); err != nil {
		return explain(err, subscription.GetTopic(), readerRole)
	}
	_, err := admin.Seek(ctx, &pubsubpb.SeekRequest{Subscription: subscription.GetName(), Target: &pubsubpb.SeekRequest_Time{Time: timestamppb.New(time.Unix(1, 0))}})
	// The emulator cannot seek, and then new messages still come.
	if err == nil || os.Getenv(emulatorVariable) != "" && status.Code(err) == codes.Unimplemented {
		return nil
	}
	s.unsubscribe(ctx, subscription.GetName())
	return fmt.Errorf("rewinding to the messages that the topic retains: %w", explain(err, subscription.GetTopic(), readerRole))
}

// unsubscribe may fail, since a subscription that nobody reads expires.
func (s *Stream) unsubscribe(ctx context.Context, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookupTimeout)
	defer cancel()
	_ = s.client.SubscriptionAdminClient.DeleteSubscription(ctx, &pubsubpb.DeleteSubscriptionRequest{Subscription: name})
}

func (s *Stream) read(ctx context.Context, topic string, follow bool, visit func(events.Record) error) (err error) {
	name := "projects/" + s.project + "/subscriptions/rowferry-tail-" + rand.Text()
	if err := s.subscribe(ctx, &pubsubpb.Subscription{
		Name: name, Topic: topic, EnableMessageOrdering: true, MessageRetentionDuration: durationpb.New(24 * time.Hour),
		ExpirationPolicy: &pubsubpb.ExpirationPolicy{Ttl: durationpb.New(24 * time.Hour)}, // for a tail that is killed
	}); err != nil {
		return err
	}
	defer s.unsubscribe(ctx, name)

	receiveCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	firstWait := seekTime
	if os.Getenv(emulatorVariable) != "" {
		firstWait = quietTime
	}
	quiet := time.AfterFunc(firstWait, func() {
		if !follow {
			stop(nil)
		}
	})
	defer quiet.Stop()
	if err := s.client.Subscriber(name).Receive(receiveCtx, func(_ context.Context, m *pubsub.Message) {
		quiet.Stop() // A slow reader is no quiet topic.
		defer quiet.Reset(quietTime)
		if m.Attributes[attributes.Topic] != "" && receiveCtx.Err() == nil {
			if err := visit(attributes.Record(m.Data, m.Attributes)); err != nil {
				stop(err)
			}
		}
		m.Ack()
	}); err != nil {
		return explain(err, topic, readerRole)
	}
	if cause := context.Cause(receiveCtx); ctx.Err() == nil && !errors.Is(cause, context.Canceled) {
		return cause
	}
	return nil
}
