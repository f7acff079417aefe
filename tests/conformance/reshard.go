package conformance

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// AwaitReshard returns once a Kinesis stream's new shards take records. Kinesalite opens them a second after it says that it is active.
func AwaitReshard(t *testing.T, client *kinesis.Client, name string) {
	t.Helper()
	var active time.Time
	harness.Eventually(t, "the new shards are open", func() bool {
		reply, err := client.DescribeStreamSummary(t.Context(), &kinesis.DescribeStreamSummaryInput{StreamName: &name})
		testbed.Must(t, err)
		if reply.StreamDescriptionSummary.StreamStatus != types.StreamStatusActive || active.IsZero() {
			active = time.Now()
		}
		return time.Since(active) > 1100*time.Millisecond
	})
}
