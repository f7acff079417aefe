package conformance_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	kinesisapi "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/stream/kinesis"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func aggregating(cloud *testbed.AWS) *kinesis.Stream {
	stream := kinesis.New(cloud.Config(), "events")
	stream.Aggregate()
	return stream
}

func TestAWSUnpacksAggregatesInEachRowsOrderThroughFaultsAndAReshard(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, true, testbed.KinesisStream{Name: "events", Shards: 4})
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true, FailShare: 0.2, ThrottleShare: 0.2, Latency: 5 * time.Millisecond})
	var messages []poller.Message
	for n := range 1200 {
		// One row has half of them, and more bytes than an aggregate takes. Others have no key, a hashed one, or tombstones.
		m := poller.Message{Topic: "t", Key: fmt.Appendf(nil, `{"id":%d}`, n%2*(n%14)), Value: fmt.Appendf(nil, `"%d%s"`, n, strings.Repeat(" ", 2000*(1-n%2)))}
		switch n % 14 {
		case 1:
			m.Key = nil
		case 3:
			m.Key = []byte(`"` + strings.Repeat("語", 300) + `"`)
		}
		if n%28 == 5 {
			m.Value = nil
		}
		messages = append(messages, m)
	}
	stream, client := aggregating(cloud), kinesisapi.NewFromConfig(cloud.Config())
	publish(t, stream, messages[:600]...)
	for shard := range 2 {
		_, err := client.MergeShards(t.Context(), &kinesisapi.MergeShardsInput{
			StreamName: aws.String("events"), ShardToMerge: new(fmt.Sprintf("shardId-%012d", 2*shard)), AdjacentShardToMerge: new(fmt.Sprintf("shardId-%012d", 2*shard+1)),
		})
		testbed.Must(t, err)
		conformance.AwaitReshard(t, client, "events")
	}
	publish(t, stream, messages[600:]...)

	plain := newKinesis(t, false, testbed.KinesisStream{Name: "events", Shards: 40})
	publish(t, kinesis.New(plain.Config(), "events"), messages...)
	want, unpacked := map[string][]string{}, map[string][]string{}
	for _, record := range plain.Kinesis.Accepted("events") {
		want[record.PartitionKey] = append(want[record.PartitionKey], string(record.Data))
	}
	records := cloud.Kinesis.Accepted("events")
	if len(records) > len(messages)/3 {
		t.Errorf("%d messages took %d records", len(messages), len(records))
	}
	for _, part := range testbed.Deaggregate(t, records) {
		if part.ExplicitHashKey != "" {
			t.Fatalf("a part of %s has a hash key", part.PartitionKey)
		}
		unpacked[part.PartitionKey] = append(unpacked[part.PartitionKey], string(part.Data))
	}
	// A part is in the hash range of whichever shard holds its record, if both have one key.
	carried := map[string][]string{}
	for key := range want {
		for _, part := range testbed.Deaggregate(t, slices.DeleteFunc(slices.Clone(records), func(r testbed.KinesisRecord) bool { return r.PartitionKey != key })) {
			carried[key] = append(carried[key], string(part.Data))
		}
		if !slices.Equal(unpacked[key], want[key]) || !slices.Equal(carried[key], want[key]) {
			t.Errorf("the %d messages of %s differ from the %d parts with that key, or the %d in its records", len(want[key]), key, len(unpacked[key]), len(carried[key]))
		}
	}

	byKey := func(a, b events.Record) int { return bytes.Compare(a.Key, b.Key) }
	keyed := func(stream *kinesis.Stream) []events.Record {
		return slices.SortedStableFunc(slices.Values(slices.DeleteFunc(tail(t, stream), func(r events.Record) bool { return r.Key == nil })), byKey)
	}
	if got, want := keyed(kinesis.New(cloud.Config(), "events")), keyed(kinesis.New(plain.Config(), "events")); fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("tail's %d records differ from the %d without aggregation", len(got), len(want))
	}
}

func TestAFeedResumesInsideAnAggregate(t *testing.T) {
	t.Parallel()
	stream := aggregating(newKinesis(t, true, testbed.KinesisStream{Name: "events"}))
	for _, values := range []string{"0123", "4", "567"} {
		batch := poller.Batch{Destination: "events"}
		for _, value := range values {
			batch.Messages = append(batch.Messages, &poller.Message{Key: []byte(`{"id":1}`), Value: []byte{byte(value)}})
		}
		testbed.Must(t, stream.Send(t.Context(), batch))
	}
	var cursors map[string]string
	got, offsets, enough := "", map[string]bool{}, errors.New("enough")
	for err := enough; err != nil; {
		most := len(got) + 2
		f := stream.Feed(feed.Options{Cursors: cursors, Visit: func(m *feed.Message) error {
			if len(got) == most {
				return enough
			}
			got, offsets[m.Offset] = got+string(m.Value), true
			return nil
		}})
		if _, err = f.CatchUp(t.Context()); err != nil && !errors.Is(err, enough) || len(got) > 8 {
			t.Fatal(got, err)
		}
		cursors = f.Cursors()
	}
	if got != "01234567" || len(offsets) != 8 {
		t.Errorf("got %s, at %d offsets", got, len(offsets))
	}
}

func TestARefusedPartOfAnAggregateIsNamed(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "events"})
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Invalid: func(r testbed.KinesisRecord) bool { return bytes.Contains(r.Data, []byte(`"05"`)) }})
	publisher := poller.NewPublisher(aggregating(cloud), func(context.Context) error { return nil })
	for n := range 10 {
		testbed.Must(t, publisher.Publish(t.Context(), &poller.Message{Key: []byte("1"), Value: fmt.Appendf(nil, `"%02d"`, n), Position: fmt.Append(nil, n), Table: &settings.TableName{}}))
	}
	refusal, _ := errors.AsType[*poller.EventError](publisher.Flush(t.Context()))
	if _ = publisher.Stop(t.Context()); refusal == nil || refusal.Position != "5" || len(tail(t, aggregating(cloud))) != 5 {
		t.Errorf("got %v, and the records %v", refusal, tail(t, aggregating(cloud)))
	}
}
