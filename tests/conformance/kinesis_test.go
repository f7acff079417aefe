package conformance_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	kinesisapi "github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/stream/kinesis"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestKinesis(t *testing.T) {
	t.Parallel()
	conformance.RunStream(t, func(t *testing.T) conformance.StreamHarness {
		cloud := newKinesis(t, true, testbed.KinesisStream{Name: "events", Shards: 40})
		harness := conformance.StreamHarness{
			Stream: kinesis.New(cloud.Config(), "events"),
			Arrived: func() (records []events.Record) {
				for _, record := range cloud.Kinesis.Accepted("events") {
					records = append(records, events.Record{Value: record.Data})
				}
				return records
			},
			Inject: func(faults conformance.StreamFaults) {
				cloud.Kinesis.SetFaults(testbed.KinesisFaults{
					Shuffle: true, Latency: 4 * time.Millisecond, Down: faults.Down, LoseReply: faults.LoseReply,
					Refuse: func(record testbed.KinesisRecord) bool { return faults.Refuse != nil && faults.Refuse(record.Data) },
					Error: func(operation string) string {
						if operation == "PutRecords" && faults.Throttle != nil && faults.Throttle() {
							return "ProvisionedThroughputExceededException"
						}
						return ""
					},
				})
			},
		}
		harness.Inject(conformance.StreamFaults{})
		return harness
	})
}

func TestKinesisFeed(t *testing.T) {
	t.Parallel()
	conformance.RunFeed(t, func(t *testing.T) conformance.FeedHarness {
		stream := kinesis.New(newKinesis(t, true, testbed.KinesisStream{Name: "events", Shards: 2}).Config(), "events")
		// Only a cursor's age tells that records have expired.
		return conformance.FeedHarness{Stream: stream, Reader: stream, ValuesOnly: true, Lose: func(cursors map[string]string) {
			for shard, cursor := range cursors {
				cursors[shard] = fmt.Sprint(strings.Fields(cursor)[0], " ", time.Now().Add(-25*time.Hour).UnixMilli())
			}
		}}
	})
}

func newKinesis(t *testing.T, kinesalite bool, streams ...testbed.KinesisStream) *testbed.AWS {
	t.Helper()
	cloud := testbed.NewAWS(t, testbed.AWSOptions{Kinesalite: kinesalite})
	for _, stream := range streams {
		testbed.Must(t, cloud.Kinesis.CreateStream(t.Context(), stream))
	}
	return cloud
}

func publish(t *testing.T, stream poller.Stream, messages ...poller.Message) {
	t.Helper()
	publisher := poller.NewPublisher(stream, func(context.Context) error { return nil })
	for _, message := range messages {
		testbed.Must(t, publisher.Publish(t.Context(), &message))
	}
	testbed.Must(t, publisher.Flush(t.Context()))
	testbed.Must(t, publisher.Stop(t.Context()))
}

// versions returns messages for twenty rows, whose values count from first to before end.
func versions(first, end int) (messages []poller.Message) {
	for version := first; version < end; version++ {
		for id := range 20 {
			messages = append(messages, poller.Message{Topic: "t", Key: fmt.Appendf(nil, `{"id":%d}`, id), Value: []byte(strconv.Itoa(version))})
		}
	}
	return messages
}

func expectVersions(t *testing.T, records []events.Record, want string) {
	t.Helper()
	rows := map[string]string{}
	for _, record := range records {
		rows[string(record.Key)] += string(record.Value)
	}
	for id := range 20 {
		if got := rows[fmt.Sprintf(`{"id":%d}`, id)]; got != want {
			t.Errorf("row %d has the versions %q, want %q", id, got, want)
		}
	}
}

func TestKinesisKeepsOrderUnderAllRandomFaultsAtOnce(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "events"})
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Shuffle: true, FailShare: 0.1, ThrottleShare: 0.1, LoseShare: 0.1, Latency: 5 * time.Millisecond})
	stream := kinesis.New(cloud.Config(), "events")
	publish(t, stream, versions(0, 10)...)
	newest := map[string]string{}
	expectVersions(t, slices.DeleteFunc(tail(t, stream), func(record events.Record) bool {
		repeat := newest[string(record.Key)] == string(record.Value)
		newest[string(record.Key)] = string(record.Value)
		return repeat
	}), "0123456789")
}

func TestKinesisPartitionKeysAreStable(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "events"})
	stream := kinesis.New(cloud.Config(), "events")
	fitting, long := `"`+strings.Repeat("語", 254)+`"`, `"`+strings.Repeat("語", 255)+`"`
	for _, key := range [][]byte{[]byte(fitting), []byte(long), nil} {
		publish(t, stream, poller.Message{Topic: "123", Key: key})
	}
	accepted, read := cloud.Kinesis.Accepted("events"), tail(t, stream)
	for i, want := range []struct{ partitionKey, key string }{{fitting, fitting}, {fmt.Sprintf("%x", sha256.Sum256([]byte(long))), ""}, {"123", ""}} {
		if accepted[i].PartitionKey != want.partitionKey || string(read[i].Key) != want.key || read[i].Value != nil || read[i].Topic != "" {
			t.Errorf("record %d has the partition key %q and is read as %s, want %q", i, accepted[i].PartitionKey, read[i], want)
		}
	}
	if described := cloud.Kinesis.Requests("DescribeStreamSummary"); described != 1 {
		t.Errorf("the stream was described %d times", described)
	}
}

func TestKinesisUsesARaisedRecordLimit(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "events", MaxRecordKiB: 10240})
	publish(t, kinesis.New(cloud.Config(), "events"), poller.Message{Topic: "t", Value: make([]byte, 10<<20-1)})
	if accepted := cloud.Kinesis.Accepted("events"); len(accepted) != 1 {
		t.Errorf("%d records arrived", len(accepted))
	}
}

func TestKinesisRefusesAStreamThatItCannotUse(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "spread", Strategy: "AUTO"})
	for name, words := range map[string][]string{
		"spread":                 {`"spread"`, "AUTO", "USER_PARTITION_KEY"},
		"missing":                {`"missing" in us-east-1 does not exist`, "kinesis:DescribeStreamSummary"},
		"x-{topic}":              {`"x-café"`, "ASCII"},
		strings.Repeat("x", 129): {"128"},
	} {
		_, err := kinesis.New(cloud.Config(), name).Destination(t.Context(), "café")
		if expectError(t, err, words...); poller.IsTemporary(err) {
			t.Errorf("%v is marked temporary", err)
		}
	}
}

func TestKinesisRetriesOnlyWhatCanPass(t *testing.T) {
	t.Parallel()
	for code, want := range map[string]struct {
		temporary bool
		words     string
	}{
		"ProvisionedThroughputExceededException": {true, "kinesis:PutRecords"},
		"KMSThrottlingException":                 {true, "kinesis:PutRecords"},
		"InternalFailureException":               {true, "kinesis:PutRecords"},
		"AccessDeniedException":                  {false, "allow kinesis:PutRecords"},
		"KMSAccessDeniedException":               {false, "kms:GenerateDataKey"},
		"ResourceNotFoundException":              {false, "does not exist"},
		"ValidationException":                    {false, "invalid"},
	} {
		cloud := newKinesis(t, false, testbed.KinesisStream{Name: "events"})
		cloud.Kinesis.SetFaults(testbed.KinesisFaults{Error: func(string) string { return code }})
		cfg := cloud.Config()
		cfg.RetryMaxAttempts = 5
		err := kinesis.New(cfg, "events").Send(t.Context(), poller.Batch{Destination: "events", Messages: []*poller.Message{{Topic: "t"}}})
		expectError(t, err, `"events"`, want.words)
		if requests := cloud.Kinesis.Requests("PutRecords"); poller.IsTemporary(err) != want.temporary || requests != 1 {
			t.Errorf("%s: temporary is %t, after %d requests", code, poller.IsTemporary(err), requests)
		}
	}
}

func TestKinesisTailReadsParentsBeforeChildren(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, true, testbed.KinesisStream{Name: "events"})
	stream, client := kinesis.New(cloud.Config(), "events"), kinesisapi.NewFromConfig(cloud.Config())
	awaitReshard := func(_ any, err error) {
		testbed.Must(t, err)
		conformance.AwaitReshard(t, client, "events")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var followed []events.Record
	done := make(chan error, 1)
	go func() {
		done <- feed.Tail(ctx, stream, true, func(record events.Record) error {
			if followed = append(followed, record); len(followed) == 6*20 {
				cancel()
			}
			return nil
		})
	}()

	publish(t, stream, versions(0, 2)...)
	awaitReshard(client.SplitShard(t.Context(), &kinesisapi.SplitShardInput{
		StreamName: aws.String("events"), ShardToSplit: aws.String("shardId-000000000000"), NewStartingHashKey: aws.String("17" + strings.Repeat("0", 37)),
	}))
	publish(t, stream, versions(2, 4)...)
	awaitReshard(client.MergeShards(t.Context(), &kinesisapi.MergeShardsInput{
		StreamName: aws.String("events"), ShardToMerge: aws.String("shardId-000000000001"), AdjacentShardToMerge: aws.String("shardId-000000000002"),
	}))
	publish(t, stream, versions(4, 6)...)
	testbed.Must(t, <-done)
	expectVersions(t, followed, "012345")

	// The first parent falls behind, so children that did not wait would overtake it.
	reads := 0
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Error: func(operation string) string {
		if operation == "GetRecords" {
			if reads++; reads == 1 || reads == 3 {
				return "ExpiredIteratorException"
			}
		}
		return ""
	}})
	expectVersions(t, tail(t, stream), "012345")
}

func TestKinesisTailFindsTheStreamOfEachTopic(t *testing.T) {
	t.Parallel()
	cloud := newKinesis(t, false, testbed.KinesisStream{Name: "cdc.a"}, testbed.KinesisStream{Name: "cdc.b"},
		testbed.KinesisStream{Name: "cdc-other"}, testbed.KinesisStream{Name: "cdc.c"})
	publish(t, kinesis.New(cloud.Config(), "cdc-other"), poller.Message{Topic: "t", Value: []byte("0")})
	stream := kinesis.New(cloud.Config(), "cdc.{topic}")
	publish(t, stream, poller.Message{Topic: "a", Value: []byte("1")}, poller.Message{Topic: "c", Value: []byte("2")})
	got := ""
	for _, record := range tail(t, stream) {
		got += record.Topic + string(record.Value)
	}
	if got != "a1c2" {
		t.Errorf("got %q, want %q", got, "a1c2")
	}
	expectError(t, feed.Tail(t.Context(), kinesis.New(cloud.Config(), "none.{topic}"), false, nil), "no Kinesis stream")
}
