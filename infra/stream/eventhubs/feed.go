package eventhubs

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"

	"github.com/rowferry/rowferry/infra/internal/attributes"
	"github.com/rowferry/rowferry/infra/internal/naming"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	// receiveTimeout ends the wait for an event that should be there, but may just have expired.
	receiveTimeout = time.Minute
	// An event may have a megabyte, so these bound the memory.
	prefetch, receiveEvents = 100, 25
)

// Feed reads in the consumer group $Default. A cursor is a partition's next sequence number.
func (s *Stream) Feed(options feed.Options) feed.Feed {
	r := &reader{Options: options, stream: s, clients: map[string]*azeventhubs.ConsumerClient{}, next: map[string]int64{}}
	for shard, cursor := range options.Cursors {
		if next, err := strconv.ParseInt(cursor, 10, 64); err == nil {
			r.next[shard] = next
		}
	}
	return r
}

type reader struct {
	feed.Options
	stream  *Stream
	clients map[string]*azeventhubs.ConsumerClient
	next    map[string]int64
}

func (r *reader) CatchUp(ctx context.Context) (feed.Reach, error) {
	hubs, err := r.hubs(ctx)
	for i := 0; i < len(hubs) && err == nil; i++ {
		err = r.readHub(ctx, hubs[i])
	}
	return feed.Reach{}, err
}

// hubs takes the names from the pipeline, because a client of Event Hubs cannot list them.
func (r *reader) hubs(ctx context.Context) ([]string, error) {
	name := r.stream.name
	if !naming.PerTopic(name) {
		return []string{name}, nil
	}
	if r.Destinations == nil {
		return nil, settings.Errorf("a client of Event Hubs cannot list hubs, so tail reads one: put a topic in place of %s, with --stream", naming.Placeholder)
	}
	known, err := r.Destinations(ctx)
	pattern := naming.Pattern(name, r.Prefix)
	hubs := slices.DeleteFunc(slices.Sorted(maps.Keys(known)), func(hub string) bool { return !pattern.MatchString(hub) })
	if err == nil && len(hubs) == 0 {
		err = feed.Emptyf("the pipeline has not published to any event hub like %s yet", name)
	}
	return hubs, err
}

func (r *reader) readHub(ctx context.Context, hub string) (err error) {
	client := r.clients[hub]
	if client == nil {
		if client, err = r.stream.namespace.consumer(hub); err != nil {
			return err
		}
		r.clients[hub] = client
	}
	properties, err := client.GetEventHubProperties(ctx, nil)
	if err != nil {
		return r.explain(err, hub)
	}
	for _, id := range properties.PartitionIDs {
		if err := r.readPartition(ctx, hub, id); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) readPartition(ctx context.Context, hub, id string) error {
	extent, err := r.clients[hub].GetPartitionProperties(ctx, id, nil)
	if err != nil {
		return r.explain(err, hub)
	}
	shard, first, end := hub+"/"+id, extent.BeginningSequenceNumber, extent.LastEnqueuedSequenceNumber+1
	if extent.IsEmpty {
		first = end
	}
	next, resumed := r.next[shard]
	if resumed && (next < first || next > end) {
		if err := r.Lost(shard); err != nil {
			return err
		}
		resumed = false
	}
	if !resumed {
		r.next[shard] = first
	}
	if r.next[shard] >= end {
		return nil
	}
	start := azeventhubs.StartPosition{Earliest: new(true)}
	if r.next[shard] > 0 {
		start = azeventhubs.StartPosition{SequenceNumber: new(r.next[shard] - 1)}
	}
	partition, err := r.clients[hub].NewPartitionClient(id, &azeventhubs.PartitionClientOptions{StartPosition: start, Prefetch: prefetch})
	if err != nil {
		return r.explain(err, hub)
	}
	defer closeQuickly(partition)
	for r.next[shard] < end {
		// The SDK waits for as many as it is asked for.
		receiveCtx, cancel := context.WithTimeout(ctx, receiveTimeout)
		received, err := partition.ReceiveEvents(receiveCtx, int(min(end-r.next[shard], receiveEvents)), nil)
		if cancel(); len(received) == 0 {
			return r.explain(err, hub)
		}
		for _, event := range received {
			if err := r.visit(shard, event); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) visit(shard string, event *azeventhubs.ReceivedEventData) error {
	if event.SequenceNumber > r.next[shard] {
		if err := r.Lost(shard); err != nil {
			return err
		}
	}
	err := r.Visit(&feed.Message{Record: attributes.FromAMQP(event.Body, event.Properties), Shard: shard, Offset: strconv.FormatInt(event.SequenceNumber, 10)})
	if err == nil {
		r.next[shard] = event.SequenceNumber + 1
	}
	return err
}

func (r *reader) Cursors() map[string]string {
	cursors := map[string]string{}
	for shard, next := range r.next {
		cursors[shard] = strconv.FormatInt(next, 10)
	}
	return cursors
}

func (r *reader) Close() {
	for _, client := range r.clients {
		closeQuickly(client)
	}
}

func (r *reader) explain(err error, hub string) error {
	return explain(err, r.stream.namespace.resource(hub), "Azure Event Hubs Data Receiver")
}
