package pubsub

import (
	"context"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/feed"
)

// seekless makes subscriptions, and refuses to rewind them.
type seekless struct {
	pubsubpb.UnimplementedSubscriberServer
	subscriptions atomic.Int32
}

func (s *seekless) CreateSubscription(_ context.Context, made *pubsubpb.Subscription) (*pubsubpb.Subscription, error) {
	s.subscriptions.Add(1)
	return made, nil
}

func (s *seekless) DeleteSubscription(context.Context, *pubsubpb.DeleteSubscriptionRequest) (*emptypb.Empty, error) {
	s.subscriptions.Add(-1)
	return &emptypb.Empty{}, nil
}

func (*seekless) Seek(context.Context, *pubsubpb.SeekRequest) (*pubsubpb.SeekResponse, error) {
	return nil, status.Error(codes.PermissionDenied, "no seeking")
}

func TestAReaderThatCannotRewindFails(t *testing.T) {
	t.Setenv(emulatorVariable, "")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	service, server := &seekless{}, grpc.NewServer()
	pubsubpb.RegisterSubscriberServer(server, service)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	connection, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		t.Fatal(err)
	}
	stream, err := New(t.Context(), "project/topic", option.WithGRPCConn(connection), option.WithoutAuthentication())
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()

	reader := stream.Feed(feed.Options{Flush: func() error { return nil }})
	_, applyErr := reader.CatchUp(t.Context())
	for _, err := range []error{applyErr, feed.Tail(t.Context(), stream, false, func(events.Record) error { return nil })} {
		if err == nil || !strings.Contains(err.Error(), "no seeking") {
			t.Errorf("got %v, want the failure of the seek", err)
		}
	}
	if cursors, left := reader.Cursors(), service.subscriptions.Load(); len(cursors) > 0 || left > 0 {
		t.Errorf("%d subscriptions are left, and the cursors are %v", left, cursors)
	}
}
