package pubsub

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/iterator"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/rowferry/rowferry/infra/internal/naming"
)

const (
	// quietTime stands for the end of a topic, which Pub/Sub does not tell.
	quietTime = 5 * time.Second
	// seekTime is how long the service may take to replay what a topic retains.
	seekTime   = time.Minute
	readerRole = "roles/pubsub.editor"
)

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
