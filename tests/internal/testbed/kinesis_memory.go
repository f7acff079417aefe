package testbed

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
)

const (
	onlyShard = "shardId-000000000000"

	maxRequestRecords = 500
	maxRequestBytes   = 10 << 20
	maxKeyCharacters  = 256
	pageRecords       = 10000
	// pageStreams is small, so that every listing has to turn pages.
	pageStreams = 2
)

// check returns the documented limit that a PutRecords request breaks, or "".
func (s *kinesisStream) check(records []KinesisRecord) string {
	if len(records) == 0 || len(records) > maxRequestRecords {
		return fmt.Sprintf("a request has %d records", len(records))
	}
	total := 0
	for _, record := range records {
		size := len(record.Data) + len(record.PartitionKey)
		total += size
		switch characters := len(utf16.Encode([]rune(record.PartitionKey))); {
		case characters == 0 || characters > maxKeyCharacters:
			return fmt.Sprintf("the partition key %q has %d characters", record.PartitionKey, characters)
		case record.Data == nil:
			return "a record has no data field"
		case size > s.MaxRecordKiB<<10:
			return fmt.Sprintf("a record has %d bytes", size)
		case total > maxRequestBytes:
			return "a request has over 10 MiB"
		}
	}
	return ""
}

// summary adds the fields that are newer than kinesalite.
func (s *kinesisStream) summary(fields map[string]any) reply {
	fields["MaxRecordSizeInKiB"], fields["RecordDistributionStrategy"] = s.MaxRecordKiB, s.Strategy
	return success(map[string]any{"StreamDescriptionSummary": fields})
}

// serveFromMemory shows each stream as one shard, whose sequence numbers count its records.
func (k *Kinesis) serveFromMemory(operation string, stream *kinesisStream, input kinesisInput) reply {
	switch operation {
	case "DescribeStreamSummary":
		return stream.summary(map[string]any{"StreamName": stream.Name, "StreamStatus": "ACTIVE", "OpenShardCount": cmp.Or(k.faults.Shards, stream.Shards)})
	case "ListStreams":
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(k.streams)), func(name string) bool { return name <= input.ExclusiveStartStreamName })
		return success(map[string]any{"StreamNames": names[:min(len(names), pageStreams)], "HasMoreStreams": len(names) > pageStreams})
	case "ListShards":
		return success(map[string]any{"Shards": []any{map[string]any{"ShardId": onlyShard}}})
	case "GetShardIterator":
		// TRIM_HORIZON, or else AFTER_SEQUENCE_NUMBER.
		read, _ := strconv.Atoi(input.StartingSequenceNumber)
		return success(map[string]any{"ShardIterator": stream.iterator(read)})
	case "GetRecords":
		name, offset, _ := strings.Cut(input.ShardIterator, "/")
		read, err := strconv.Atoi(offset)
		if err != nil || k.streams[name] == nil {
			return refusal("InvalidArgumentException", "the iterator is not valid")
		}
		return k.streams[name].page(read)
	}
	return refusal("UnknownOperationException", operation+" needs the option Kinesalite")
}

func (s *kinesisStream) page(start int) reply {
	end := min(len(s.accepted), start+pageRecords)
	records := []any{}
	for i := start; i < end; i++ {
		records = append(records, map[string]any{
			"SequenceNumber": sequenceNumber(i), "PartitionKey": s.accepted[i].PartitionKey, "Data": s.accepted[i].Data,
		})
	}
	return success(map[string]any{"Records": records, "NextShardIterator": s.iterator(end), "MillisBehindLatest": len(s.accepted) - end})
}

func (s *kinesisStream) iterator(read int) string {
	return s.Name + "/" + strconv.Itoa(read)
}

func sequenceNumber(index int) string {
	return strconv.Itoa(index + 1)
}
