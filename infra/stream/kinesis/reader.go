package kinesis

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/awscall"
	"github.com/rowferry/rowferry/poller/feed"
)

const (
	// What a cursor holds in place of a sequence number.
	noSequence, shardEnd = "start", "end"
	defaultRetention     = 24 * time.Hour
	expiryMargin         = time.Hour
	// clockMargin is how far this machine's clock may be behind the service's.
	clockMargin = 5 * time.Second
)

// reader reads all the shards of one stream.
type reader struct {
	*streams
	name, topic string
	start       time.Time

	retention time.Duration
	created   time.Time
	listed    bool
	shards    []*shard
	byID      map[string]*shard
}

type shard struct {
	types.Shard
	name     string
	iterator *string
	sequence string
	// begun is the sequence number of an aggregate after that, of which only so many parts are visited.
	begun   string
	visited int
	// readUntil is a time before which no unread record arrived. Kinesis does not say that
	// a record has expired, so this is what tells. It is zero before the first read.
	readUntil time.Time
	// watched is false while a shard that is read from its oldest record is still near the retention's end.
	watched  bool
	caughtUp bool
	ended    bool
}

func (s *shard) cursor() string {
	if s.ended {
		return shardEnd
	}
	cursor := fmt.Sprint(cmp.Or(s.sequence, noSequence), " ", s.readUntil.UnixMilli())
	if s.begun != "" {
		cursor += fmt.Sprintf(" %s %d", s.begun, s.visited)
	}
	return cursor
}

func (s *shard) resume(cursor string) {
	var millis int64
	if s.ended = cursor == shardEnd; s.ended {
		return
	}
	if n, _ := fmt.Sscan(cursor, &s.sequence, &millis, &s.begun, &s.visited); n >= 2 {
		s.sequence, s.readUntil = strings.TrimPrefix(s.sequence, noSequence), time.UnixMilli(millis)
		s.watched = true
	}
}

// begin makes the following rounds read up to this time, in the shards that exist then.
func (r *reader) begin(start time.Time) {
	r.start, r.listed = start, false
	for _, s := range r.shards {
		s.caughtUp = false
	}
}

// round reads once from each shard whose turn has come, and reports whether more is waiting.
func (r *reader) round(ctx context.Context) (behind bool, err error) {
	if r.retention == 0 && r.Options.Cursors != nil {
		err = r.resume(ctx)
	} else if !r.listed {
		err = r.list(ctx)
	}
	if err != nil {
		return false, err
	}
	for _, s := range r.shards {
		if s.ended || s.caughtUp || r.unread(s.ParentShardId) || r.unread(s.AdjacentParentShardId) {
			continue
		}
		if err := r.read(ctx, s); err != nil {
			return false, err
		}
		// A shard that has ended may have children that the last list lacked.
		r.listed = r.listed && !s.ended
		behind = behind || s.ended || !s.caughtUp
	}
	return behind, nil
}

// resume makes the first list, and looks for unfinished shards that have expired as a whole.
func (r *reader) resume(ctx context.Context) error {
	reply, err := r.stream.client.DescribeStreamSummary(ctx, &kinesis.DescribeStreamSummaryInput{StreamName: &r.name})
	if err != nil {
		return r.stream.explain(err, r.name, "kinesis:DescribeStreamSummary")
	}
	r.created = aws.ToTime(reply.StreamDescriptionSummary.StreamCreationTimestamp)
	if err := r.list(ctx); err != nil {
		return err
	}
	r.retention = cmp.Or(time.Duration(aws.ToInt32(reply.StreamDescriptionSummary.RetentionPeriodHours))*time.Hour, defaultRetention)
	for name, cursor := range r.Options.Cursors {
		if id, ours := strings.CutPrefix(name, r.name+"/"); ours && r.byID[id] == nil && cursor != shardEnd {
			if err := r.Lost(name); err != nil {
				return err
			}
			r.shards = append(r.shards, &shard{name: name, ended: true, readUntil: r.start})
		}
	}
	return nil
}

// unread reports whether a parent is still to be finished. One that has expired is not listed.
func (r *reader) unread(id *string) bool {
	parent := r.byID[aws.ToString(id)]
	return parent != nil && !parent.ended
}

func (r *reader) list(ctx context.Context) error {
	for input := (&kinesis.ListShardsInput{StreamName: &r.name}); !r.listed; {
		page, err := r.stream.client.ListShards(ctx, input)
		if err != nil {
			return r.stream.explain(err, r.name, "kinesis:ListShards")
		}
		for _, listed := range page.Shards {
			id := aws.ToString(listed.ShardId)
			s := r.byID[id]
			if s == nil {
				s = &shard{name: r.name + "/" + id}
				s.resume(r.Options.Cursors[s.name])
				r.byID[id], r.shards = s, append(r.shards, s)
			}
			s.Shard = listed
			s.caughtUp = s.caughtUp && !s.closed()
			if s.ended && !s.closed() && s.readUntil.IsZero() {
				s.ended, s.watched, s.readUntil = false, true, time.UnixMilli(1) // The stream was made anew.
			}
			r.inherit(s)
		}
		input, r.listed = &kinesis.ListShardsInput{NextToken: page.NextToken}, page.NextToken == nil
	}
	return nil
}

// inherit gives a child the time of its parent, so that it has a cursor before the parent's says "end".
func (r *reader) inherit(s *shard) {
	if parent := r.byID[aws.ToString(s.ParentShardId)]; parent != nil && s.sequence == "" && parent.readUntil.After(s.readUntil) {
		s.readUntil = parent.readUntil
	}
}

func (r *reader) read(ctx context.Context, s *shard) error {
	began := time.Now()
	r.inherit(s)
	if s.watched = s.watched || began.Sub(s.readUntil) < r.retention-expiryMargin; s.watched && (began.Sub(s.readUntil) > r.retention || s.readUntil.Add(clockMargin).Before(r.created)) {
		if err := r.Lost(s.name); err != nil {
			return err
		}
		s.iterator, s.sequence, s.readUntil, s.watched = nil, "", time.Time{}, false
	}
	if s.iterator == nil {
		if err := r.seek(ctx, s); err != nil {
			return err
		}
	}
	page, err := r.stream.client.GetRecords(ctx, &kinesis.GetRecordsInput{ShardIterator: s.iterator})
	switch code := awscall.Code(err); {
	case code == "ExpiredIteratorException":
		s.iterator = nil
		return nil
	case code == "ProvisionedThroughputExceededException":
		return nil
	case err != nil:
		return r.stream.explain(err, r.name, "kinesis:GetRecords")
	}
	recent := true
	for _, record := range page.Records {
		if err := r.visit(s, &record); err != nil {
			return err
		}
		recent = s.readUntil.After(r.start)
	}
	s.iterator, s.ended = page.NextShardIterator, page.NextShardIterator == nil
	// An empty page does not prove the end, and a busy shard never gives one.
	atTip := aws.ToInt64(page.MillisBehindLatest) == 0
	if s.caughtUp = (atTip && recent || s.readUntil.After(r.start.Add(clockMargin))) && !s.closed(); len(page.Records) == 0 && (atTip || s.ended) {
		s.readUntil = began
	}
	return nil
}

// visit shows a record's messages, and moves the cursor past each.
func (r *reader) visit(s *shard, record *types.Record) error {
	sequence, parts := aws.ToString(record.SequenceNumber), unpack(aws.ToString(record.PartitionKey), record.Data)
	for i, p := range parts {
		if sequence == s.begun && i < s.visited {
			continue
		}
		message := feed.Message{Record: events.Record{Topic: r.topic, Key: messageKey(p.key)}, Shard: s.name, Offset: sequence}
		if len(parts) > 1 {
			message.Offset = fmt.Sprintf("%s.%03d", sequence, i)
		}
		if len(p.data) > 0 {
			message.Value = p.data
		}
		if err := r.Visit(&message); err != nil {
			return err
		}
		s.begun, s.visited, s.readUntil = sequence, i+1, aws.ToTime(record.ApproximateArrivalTimestamp)
	}
	s.sequence, s.begun = sequence, ""
	return nil
}

func (r *reader) seek(ctx context.Context, s *shard) error {
	input := &kinesis.GetShardIteratorInput{StreamName: &r.name, ShardId: s.ShardId, ShardIteratorType: types.ShardIteratorTypeTrimHorizon}
	if s.sequence != "" {
		input.ShardIteratorType, input.StartingSequenceNumber = types.ShardIteratorTypeAfterSequenceNumber, &s.sequence
	}
	reply, err := r.stream.client.GetShardIterator(ctx, input)
	if err != nil {
		return r.stream.explain(err, r.name, "kinesis:GetShardIterator")
	}
	s.iterator = reply.ShardIterator
	return nil
}

func (s *shard) closed() bool {
	return s.SequenceNumberRange != nil && s.SequenceNumberRange.EndingSequenceNumber != nil
}
