package kinesis

import (
	"strings"
	"testing"

	"github.com/rowferry/rowferry/poller"
)

func TestARowsPartitionKeyNeverChanges(t *testing.T) {
	for _, c := range []struct {
		message poller.Message
		want    string
	}{
		{poller.Message{Topic: "t", Key: []byte(`{"id":1}`)}, `{"id":1}`},
		{poller.Message{Topic: "t", Key: []byte(`{"schema":{},"payload":{"id":1}}`)}, `{"schema":{},"payload":{"id":1}}`},
		{poller.Message{Topic: "t", Key: []byte(strings.Repeat("1", 257))}, "409339361ec2c199ca6a3b2c1134e268ad96880bf73b3a3ef4184ba18805a206"},
		{poller.Message{Topic: "t", Key: []byte{0, 7}, JSONKey: []byte(`{"id":1}`)}, `{"id":1}`},
		{poller.Message{Topic: "shop.public.orders"}, "shop.public.orders"},
	} {
		if got := partitionKey(&c.message); got != c.want || recordSize(&c.message) != len(c.want) {
			t.Errorf("got the partition key %s and the size %d, want %s", got, recordSize(&c.message), c.want)
		}
	}
}
