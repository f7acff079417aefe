package kafka

import (
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// ListOffsets takes these for a time.
const earliest, latest = -2, -1

// extents returns the first offset and the end of each matching partition.
func (s *Stream) extents(ctx context.Context, pattern *regexp.Regexp) (starts, ends map[partition]int64, err error) {
	metadata, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, s.client)
	if err != nil {
		return nil, nil, err
	}
	topics := slices.DeleteFunc(metadata.Topics, func(t kmsg.MetadataResponseTopic) bool {
		return t.IsInternal || t.Topic == nil || !pattern.MatchString(*t.Topic)
	})
	if len(topics) == 0 {
		return nil, nil, nil
	}
	if starts, err = s.offsets(ctx, topics, earliest); err == nil {
		ends, err = s.offsets(ctx, topics, latest)
	}
	return starts, ends, err
}

func (s *Stream) offsets(ctx context.Context, topics []kmsg.MetadataResponseTopic, when int64) (map[partition]int64, error) {
	request := kmsg.NewPtrListOffsetsRequest()
	for _, topic := range topics {
		asked := kmsg.ListOffsetsRequestTopic{Topic: *topic.Topic}
		for _, p := range topic.Partitions {
			asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: when})
		}
		request.Topics = append(request.Topics, asked)
	}
	response, err := request.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	offsets := map[partition]int64{}
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return nil, err
			}
			offsets[partition{topic.Topic, p.Partition}] = p.Offset
		}
	}
	return offsets, nil
}
