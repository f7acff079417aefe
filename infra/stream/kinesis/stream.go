// Package kinesis is the stream that publishes events to Amazon Kinesis Data Streams.
package kinesis

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/rowferry/rowferry/infra/internal/awscall"
	"github.com/rowferry/rowferry/infra/internal/lookup"
	"github.com/rowferry/rowferry/infra/internal/naming"
	"github.com/rowferry/rowferry/poller"
)

const (
	defaultRecordKiB = 1024
	requestRecords   = 500
	// requestBytes is half of what Kinesis takes, and all that its emulators do.
	requestBytes = 5 << 20

	overLimit = "ProvisionedThroughputExceededException"

	describeTimeout = 3 * time.Second
	transferTimeout = 30 * time.Second
)

var validName = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,128}$`)

// Stream is a poller.Stream on one Kinesis stream, or on one for each topic.
// It describes each of them once, so make a new Stream for each run.
type Stream struct {
	name      string
	region    string
	client    *kinesis.Client
	describer *kinesis.Client
	described lookup.Cache[poller.Destination]
	runBytes  int // zero without aggregation
}

// New returns the stream of this name, in which {topic} stands for a message's topic.
func New(cfg aws.Config, stream string) *Stream {
	return &Stream{
		name:      stream,
		region:    cfg.Region,
		client:    kinesis.NewFromConfig(awscall.WithTimeout(cfg, transferTimeout)),
		describer: kinesis.NewFromConfig(awscall.WithTimeout(cfg, describeTimeout)),
	}
}

// Aggregate implements poller.Aggregator.
func (s *Stream) Aggregate() { s.runBytes = aggregateBytes }

// Destination checks that the topic's stream exists and places records by their keys.
func (s *Stream) Destination(ctx context.Context, topic string) (poller.Destination, error) {
	name := naming.For(s.name, topic)
	if err := checkName(name); err != nil {
		return poller.Destination{}, err
	}
	return s.described.Get(name, func() (poller.Destination, error) { return s.describe(ctx, name) })
}

func checkName(name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%q cannot name a Kinesis stream: use 1 to 128 ASCII letters, digits, '_', '.' and '-'", name)
	}
	return nil
}

func (s *Stream) describe(ctx context.Context, name string) (poller.Destination, error) {
	reply, err := s.describer.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &name})
	if err != nil {
		return poller.Destination{}, s.explain(err, name, "kinesis:DescribeStreamSummary")
	}
	summary := reply.StreamDescriptionSummary
	switch {
	case summary == nil:
		return poller.Destination{}, fmt.Errorf("the %s has no description; check that the endpoint is one of Kinesis", s.resource(name))
	case summary.RecordDistributionStrategy == types.RecordDistributionStrategyAuto:
		return poller.Destination{}, fmt.Errorf("the %s has the RecordDistributionStrategy AUTO, which ignores keys and would reorder a row's changes; set it to USER_PARTITION_KEY", s.resource(name))
	case summary.StreamStatus == types.StreamStatusCreating:
		return poller.Destination{}, poller.Temporary(fmt.Errorf("the %s is still being created; try again once it is active", s.resource(name)))
	case summary.StreamStatus == types.StreamStatusDeleting:
		return poller.Destination{}, fmt.Errorf("the %s is being deleted; create it again, or name another", s.resource(name))
	}
	return poller.Destination{
		Name:             name,
		Units:            int(aws.ToInt32(summary.OpenShardCount)),
		Size:             recordSize,
		MaxMessageBytes:  int(max(aws.ToInt32(summary.MaxRecordSizeInKiB), defaultRecordKiB)) << 10,
		MaxBatchBytes:    requestBytes - requestRecords*partFraming,
		MaxRunBytes:      s.runBytes,
		MaxBatchMessages: requestRecords,
	}, nil
}

// Send makes one PutRecords request.
func (s *Stream) Send(ctx context.Context, batch poller.Batch) error {
	runs := s.runs(batch.Messages)
	records := make([]types.PutRecordsRequestEntry, len(runs))
	for i, run := range runs {
		key := partitionKey(run[0])
		records[i] = types.PutRecordsRequestEntry{Data: pack(key, run), PartitionKey: &key}
	}
	reply, err := s.client.PutRecords(ctx, &kinesis.PutRecordsInput{StreamName: &batch.Destination, Records: records},
		// Only the Publisher knows whether this run may still publish.
		func(o *kinesis.Options) { o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0 })
	if awscall.Code(err) == "ValidationException" {
		// Its message quotes the offending key.
		return poller.Invalid(fmt.Errorf("the %s refuses a record as invalid (ValidationException); its record size limit may just have been lowered", s.resource(batch.Destination)))
	} else if awscall.Code(err) == overLimit {
		return throttled(awscall.Explain(err, s.resource(batch.Destination), "kinesis:PutRecords"))
	} else if err != nil {
		return s.explain(err, batch.Destination, "kinesis:PutRecords")
	}
	if len(reply.Records) != len(records) {
		return poller.Temporary(fmt.Errorf("the %s answered for %d records of %d", s.resource(batch.Destination), len(reply.Records), len(records)))
	}
	return s.refusals(batch.Destination, runs, reply.Records)
}

// runs divides a batch into the messages of each record.
func (s *Stream) runs(messages []*poller.Message) [][]*poller.Message {
	runs := make([][]*poller.Message, 0, len(messages))
	for len(messages) > 0 {
		n := 1
		for s.runBytes > 0 && n < len(messages) && bytes.Equal(keyText(messages[0]), keyText(messages[n])) {
			n++
		}
		runs, messages = append(runs, messages[:n]), messages[n:]
	}
	return runs
}

// refusals counts a record as written only if it has a sequence number. The errors that
// Kinesis documents for a single record are all temporary.
func (s *Stream) refusals(name string, runs [][]*poller.Message, results []types.PutRecordsResultEntry) error {
	var failed []int
	var shown types.PutRecordsResultEntry
	first := 0
	for i, result := range results {
		if aws.ToString(result.ErrorCode) != "" || aws.ToString(result.SequenceNumber) == "" {
			if aws.ToString(shown.ErrorCode) != overLimit {
				shown = result
			}
			for n := range runs[i] {
				failed = append(failed, first+n)
			}
		}
		first += len(runs[i])
	}
	if failed == nil {
		return nil
	}
	cause := fmt.Errorf("the %s answered %s: %s", s.resource(name), aws.ToString(shown.ErrorCode), aws.ToString(shown.ErrorMessage))
	if aws.ToString(shown.ErrorCode) == overLimit {
		return &poller.PartialError{Failed: failed, Err: throttled(cause)}
	}
	return &poller.PartialError{Failed: failed, Err: poller.Temporary(cause)}
}

func throttled(cause error) error {
	return poller.Throttled(fmt.Errorf("%w; if this lasts, give it more shards", cause), 0)
}

// Close does nothing: the connections belong to the configuration.
func (s *Stream) Close() error { return nil }

func (s *Stream) explain(err error, name, action string) error {
	explained := awscall.Explain(err, s.resource(name), action)
	// A service that has been silent for several timeouts is down.
	if awscall.Transient(err) && !awscall.Unanswered(err) {
		return poller.Temporary(explained)
	}
	return explained
}

func (s *Stream) resource(name string) string {
	return fmt.Sprintf("Kinesis stream %q in %s", name, s.region)
}
