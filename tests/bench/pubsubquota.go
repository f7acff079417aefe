package main

import (
	"context"
	"net"
	"sync"
	"time"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// smallRegion is the bytes that a project may publish in a minute, where its default quota is lowest.
const smallRegion = 12e9

// pubSub keeps nothing. It admits 1 MB a second for each ordering key, and a project's quota in each minute, which Google's emulator does not.
type pubSub struct {
	pubsubpb.UnimplementedPublisherServer
	perMinute int
	unlimited bool

	mu     sync.Mutex
	keys   map[string]*testbed.Quota
	minute time.Time
	spent  int
	// These count what it was sent, accepted or not.
	messages, bytes int
}

func (s *pubSub) start(ctx context.Context) (address string, stop func(), _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", nil, err
	}
	s.keys = map[string]*testbed.Quota{}
	server := grpc.NewServer()
	pubsubpb.RegisterPublisherServer(server, s)
	go func() { _ = server.Serve(listener) }()
	return listener.Addr().String(), server.Stop, nil
}

func (*pubSub) GetTopic(context.Context, *pubsubpb.GetTopicRequest) (*pubsubpb.Topic, error) {
	return &pubsubpb.Topic{}, nil
}

func (s *pubSub) Publish(_ context.Context, request *pubsubpb.PublishRequest) (*pubsubpb.PublishResponse, error) {
	time.Sleep(callLatency)
	if !s.unlimited && !s.admit(request) {
		return nil, status.Error(codes.ResourceExhausted, "quota exceeded")
	}
	return &pubsubpb.PublishResponse{MessageIds: make([]string, len(request.Messages))}, nil
}

func (s *pubSub) admit(request *pubsubpb.PublishRequest) bool {
	size, key := proto.Size(request), request.Messages[0].OrderingKey
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages, s.bytes = s.messages+len(request.Messages), s.bytes+size
	if time.Since(s.minute) >= time.Minute {
		s.minute, s.spent = time.Now(), 0
	}
	if s.keys[key] == nil {
		s.keys[key] = &testbed.Quota{}
	}
	if s.spent >= s.perMinute || !s.keys[key].Admit(1, 0, size) {
		return false
	}
	s.spent += (size + 999) / 1000 * 1000
	return true
}

func (s *pubSub) traffic() traffic {
	s.mu.Lock()
	defer s.mu.Unlock()
	return traffic{s.messages, float64(s.bytes) / float64(s.messages)}
}
