package conformance_test

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// meteredStream is shards that refuse single records, or with lanes a namespace that refuses whole batches.
type meteredStream struct {
	lanes    int
	bySecond bool
	// wait is how long it refuses everything after a refusal.
	wait time.Duration
	// stray is the share of requests that it refuses whatever their rate.
	stray float64
	// units may change as time passes.
	units func(elapsed time.Duration) int

	mu               sync.Mutex
	began, busyUntil time.Time
	random           *rand.Rand
	quotas           map[int]*testbed.Quota
	sent             int
	// newest holds each row's last position.
	newest    map[string]string
	reordered bool
}

func (s *meteredStream) Destination(context.Context, string) (poller.Destination, error) {
	return poller.Destination{Lanes: s.lanes, MaxBatchMessages: 500, MaxBatchBytes: 1 << 20}, nil
}

func (s *meteredStream) Close() error { return nil }

func (s *meteredStream) quota(shard int) *testbed.Quota {
	if s.quotas[shard] == nil {
		s.quotas[shard] = &testbed.Quota{BySecond: s.bySecond}
	}
	return s.quotas[shard]
}

func (s *meteredStream) Send(_ context.Context, batch poller.Batch) error {
	s.mu.Lock()
	latency := time.Duration(10+s.random.IntN(10)) * time.Millisecond
	s.mu.Unlock()
	time.Sleep(latency)
	defer time.Sleep(latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent += len(batch.Messages)
	units, refusal := s.units(time.Since(s.began)), poller.Throttled(errors.New("too fast"), s.wait)
	if s.random.Float64() < s.stray {
		return refusal
	}
	if s.lanes > 0 {
		if time.Now().Before(s.busyUntil) {
			return refusal
		}
		if !s.quota(0).Admit(float64(units), len(batch.Messages), len(batch.Messages)*len(batch.Messages[0].Value)) {
			s.busyUntil = time.Now().Add(s.wait)
			return refusal
		}
	}
	var failed []int
	for i, m := range batch.Messages {
		if s.lanes == 0 && !s.quota(int(crc32.ChecksumIEEE(m.Key))%units).Admit(1, 1, len(m.Value)) {
			failed = append(failed, i)
			continue
		}
		s.reordered = s.reordered || string(m.Position) < s.newest[string(m.Key)]
		s.newest[string(m.Key)] = string(m.Position)
	}
	if failed != nil {
		return &poller.PartialError{Failed: failed, Err: refusal}
	}
	return nil
}

// relayFor publishes an endless log in turns of a few seconds, each from the last one's checkpoint and allowance.
func (s *meteredStream) relayFor(t *testing.T, length time.Duration, size int) (settled int) {
	s.began, s.random, s.quotas = time.Now(), rand.New(rand.NewPCG(1, 2)), map[int]*testbed.Quota{}
	var allowance poller.Allowance
	value := make([]byte, size)
	for time.Since(s.began) < length {
		time.Sleep(50*time.Millisecond + allowance.Pause)
		allowance.Pause, s.newest = 0, map[string]string{}
		end := time.Now().Add(3 * time.Second)
		ctx, cancel := context.WithDeadline(t.Context(), end)
		p := poller.NewPublisher(s, func(context.Context) error { return nil })
		p.SetAllowance(allowance)
		p.EndAt(end)
		for n := settled; ctx.Err() == nil; n++ {
			_ = p.Publish(ctx, &poller.Message{Key: fmt.Append(nil, n*7919%701), Value: value, Position: fmt.Appendf(nil, "%09d", n)})
		}
		cancel()
		testbed.Must(t, p.Stop(t.Context()))
		settled, allowance = settled+int(p.Progress().Settled), p.Allowance()
	}
	return settled
}

// The clock is synctest's, so these figures do not depend on the machine.
func TestAPublisherUsesWhatAStreamAdmitsAndSendsLittleTwice(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name          string
		lanes, size   int
		wait          time.Duration
		before, after int
	}{
		{name: "one shard", size: 700, before: 1, after: 1},
		{name: "eight shards", size: 5000, before: 8, after: 8},
		{name: "large events", size: 20_000, before: 1, after: 1},
		{name: "more shards", size: 2000, before: 1, after: 4},
		{name: "fewer shards", size: 2000, before: 4, after: 1},
		{name: "a quota", lanes: 16, size: 700, before: 1, after: 1},
		{name: "a unit that asks for a wait", lanes: 4, size: 700, wait: 4 * time.Second, before: 1, after: 1},
	} {
		for _, bySecond := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, by the second %t", c.name, bySecond), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					// A stream that asks for a wait is tried only every minute or two, so its average takes longer to show.
					length := 3*time.Minute + 180*c.wait
					s := &meteredStream{lanes: c.lanes, bySecond: bySecond, wait: c.wait, units: func(elapsed time.Duration) int {
						if elapsed < length/2 {
							return c.before
						}
						return c.after
					}}
					settled := s.relayFor(t, length, c.size)
					admitted := (float64(c.before)*length.Seconds()/2 + float64(c.after)*(time.Since(s.began)-length/2).Seconds()) * 1e6 / float64(max(c.size, 1000))
					used, each := float64(settled)/admitted, float64(s.sent)/float64(settled)
					t.Logf("used %.3f, and sent %.3f for each", used, each)
					if used < 0.85 || each > 1.05 || s.reordered {
						t.Errorf("want 0.85 or more, and 1.05 or less; reordered: %t", s.reordered)
					}
				})
			})
		}
	}
}

func TestStrayRefusalsDoNotWearTheRateDown(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &meteredStream{stray: 0.03, units: func(time.Duration) int { return 8 }}
		if used := float64(s.relayFor(t, time.Minute, 5000)) * 5000 / 8e6 / time.Since(s.began).Seconds(); used < 0.6 {
			t.Errorf("it used %.2f of the stream", used)
		}
	})
}
