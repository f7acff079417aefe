package kafka

import (
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// negligibleDelay is left to the client.
const negligibleDelay = 50 * time.Millisecond

// quota knows how long the brokers will not read from this client. The client would hold a batch
// that long, and one that a run then gives up on may still be stored, and is sent again.
type quota struct {
	mu    sync.Mutex
	until time.Time
}

// OnBrokerThrottle implements kgo.HookBrokerThrottle. A broker before Kafka 2.0 has delayed its answer instead.
func (q *quota) OnBrokerThrottle(_ kgo.BrokerMetadata, delay time.Duration, afterResponse bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if afterResponse && delay > max(negligibleDelay, time.Until(q.until)) {
		q.until = time.Now().Add(delay)
	}
}

func (q *quota) wait() time.Duration {
	q.mu.Lock()
	defer q.mu.Unlock()
	return time.Until(q.until)
}

func delayed(topic string) error {
	return fmt.Errorf("the Kafka brokers delay writes to the topic %q; if this lasts, raise the client's producer_byte_rate", topic)
}
