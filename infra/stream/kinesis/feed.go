package kinesis

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"

	"github.com/rowferry/rowferry/infra/internal/awscall"
	"github.com/rowferry/rowferry/infra/internal/feeds"
	"github.com/rowferry/rowferry/infra/internal/naming"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/shared/retry"
)

// A shard allows five reads a second among all its consumers, and a feed is one of several.
const (
	busyInterval = 250 * time.Millisecond
	idleInterval = time.Second
)

// Feed reads every stream that the name stands for, through reshards.
func (s *Stream) Feed(options feed.Options) feed.Feed {
	return &streams{Options: feeds.RefuseForeign(options, false, "record %[2]s of the Kinesis shard %[1]s"), stream: s, readers: map[string]*reader{}}
}

type streams struct {
	feed.Options
	stream  *Stream
	readers map[string]*reader
	// nextRead is the earliest time for the next round.
	nextRead time.Time
}

func (f *streams) CatchUp(ctx context.Context) (feed.Reach, error) {
	start := time.Now()
	if err := f.discover(ctx); err != nil {
		return feed.Reach{}, err
	}
	if len(f.readers) == 0 {
		return feed.Reach{}, feed.Emptyf("no Kinesis stream in %s matches %q; correct the name or the region", f.stream.region, f.stream.name)
	}
	for _, r := range f.readers {
		r.begin(start)
	}
	for {
		if err := retry.Sleep(ctx, time.Until(f.nextRead)); err != nil {
			return feed.Reach{}, err
		}
		began, caughtUp := time.Now(), true
		for _, name := range slices.Sorted(maps.Keys(f.readers)) {
			behind, err := f.readers[name].round(ctx)
			if err != nil {
				return feed.Reach{}, err
			}
			caughtUp = caughtUp && !behind
		}
		if f.nextRead = began.Add(busyInterval); caughtUp {
			f.nextRead = began.Add(idleInterval)
			return feed.Reach{}, nil
		}
	}
}

func (f *streams) Cursors() map[string]string {
	cursors := map[string]string{}
	for _, r := range f.readers {
		for _, s := range r.shards {
			if !s.readUntil.IsZero() {
				cursors[s.name] = s.cursor()
			}
		}
	}
	return cursors
}

func (f *streams) Close() {}

// discover adds a reader for each stream that the name stands for.
func (f *streams) discover(ctx context.Context) error {
	add := func(name, topic string) {
		if f.readers[name] == nil {
			f.readers[name] = &reader{streams: f, name: name, topic: topic, byID: map[string]*shard{}}
		}
	}
	s := f.stream
	if !naming.PerTopic(s.name) {
		add(s.name, "")
		return checkName(s.name)
	}
	pattern := naming.Pattern(s.name, f.Prefix)
	for input := (&kinesis.ListStreamsInput{}); ; {
		page, err := s.client.ListStreams(ctx, input)
		if err != nil {
			return awscall.Explain(err, "list of Kinesis streams in "+s.region, "kinesis:ListStreams")
		}
		for _, name := range page.StreamNames {
			if match := pattern.FindStringSubmatch(name); match != nil {
				add(name, match[1])
			}
		}
		if !aws.ToBool(page.HasMoreStreams) || len(page.StreamNames) == 0 {
			return nil
		}
		// Emulators give no NextToken.
		input = &kinesis.ListStreamsInput{ExclusiveStartStreamName: &page.StreamNames[len(page.StreamNames)-1]}
	}
}
