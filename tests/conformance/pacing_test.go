package conformance_test

import (
	"cmp"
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

// service is shards that refuse single records, or with lanes a namespace that refuses whole batches.
type service struct {
	lanes int
	// units become later, unless that is zero, halfway through.
	units, later int
	// perLane gives each lane 1 MB a second, and counts the units in bytes by the minute. stated tells the publisher of its shards or lanes.
	perLane, stated bool
	// wait is how long it refuses everything after a refusal.
	wait time.Duration
	// stray is the share of requests that it refuses whatever their rate.
	stray float64
}

type meteredStream struct {
	service
	bySecond bool
	length   time.Duration

	mu               sync.Mutex
	began, busyUntil time.Time
	random           *rand.Rand
	quotas           map[int]*testbed.Quota
	sent             int
	spent            [20]int // bytes, by the minute
	// newest holds each row's last position.
	newest    map[string]string
	reordered bool
}

func (s *meteredStream) unitsNow() int {
	if s.later > 0 && time.Since(s.began) > s.length/2 {
		return s.later
	}
	return s.units
}

func (s *meteredStream) Destination(context.Context, string) (poller.Destination, error) {
	d := poller.Destination{Lanes: s.lanes, MaxBatchMessages: 500, MaxBatchBytes: 1 << 20}
	if s.stated {
		d.Units = cmp.Or(s.lanes, s.unitsNow())
	}
	return d, nil
}

func (s *meteredStream) Close() error { return nil }

func (s *meteredStream) quota(shard int) *testbed.Quota {
	if s.quotas[shard] == nil {
		s.quotas[shard] = &testbed.Quota{BySecond: s.bySecond}
	}
	return s.quotas[shard]
}

func (s *meteredStream) admitsWhole(batch poller.Batch) bool {
	units, count := float64(s.unitsNow()), len(batch.Messages)
	bytes := count * len(batch.Messages[0].Value)
	switch {
	case s.perLane:
		minute := time.Since(s.began) / time.Minute
		if s.spent[minute] >= 60e6*s.units || !s.quota(batch.Lane).Admit(1, 0, bytes) {
			return false
		}
		s.spent[minute] += bytes
		return true
	case time.Now().Before(s.busyUntil):
	case s.quota(0).Admit(units, count, bytes):
		return true
	default:
		s.busyUntil = time.Now().Add(s.wait)
	}
	return false
}

func (s *meteredStream) Send(_ context.Context, batch poller.Batch) error {
	s.mu.Lock()
	latency := time.Duration(5+s.random.IntN(10)) * time.Millisecond
	s.mu.Unlock()
	time.Sleep(latency)
	defer time.Sleep(latency)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sent += len(batch.Messages)
	refusal := poller.Throttled(errors.New("too fast"), s.wait)
	if s.random.Float64() < s.stray || s.lanes > 0 && !s.admitsWhole(batch) {
		return refusal
	}
	var failed []int
	for i, m := range batch.Messages {
		if s.lanes == 0 && !s.quota(int(crc32.ChecksumIEEE(m.Key))%s.unitsNow()).Admit(1, 1, len(m.Value)) {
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

// relay publishes endless ranges as a snapshot does: in windows, each from the last one's progress and allowance, and with four workers until it has one.
func (s *meteredStream) relay(t *testing.T, size int) (used, each float64) {
	s.random, s.quotas = rand.New(rand.NewPCG(1, 2)), map[int]*testbed.Quota{}
	time.Sleep(300 * time.Millisecond)
	s.began = time.Now()
	var allowance poller.Allowance
	settled, value := make([]int, 4), make([]byte, size)
	for time.Since(s.began) < s.length {
		time.Sleep(50*time.Millisecond + allowance.Pause)
		allowance.Pause, s.newest = 0, map[string]string{}
		shares, end := allowance.Divide(1), time.Now().Add(3*time.Second)
		if allowance.Rate == 0 {
			shares = allowance.Divide(len(settled))
		}
		var workers sync.WaitGroup
		for i := range shares {
			workers.Go(func() {
				ctx, cancel := context.WithDeadline(t.Context(), end)
				defer cancel()
				p := poller.NewPublisher(s, func(context.Context) error { return nil })
				p.SetAllowance(shares[i])
				p.EndAt(end)
				for n := settled[i]; ctx.Err() == nil; n++ {
					_ = p.Publish(ctx, &poller.Message{Key: fmt.Append(nil, i, n*7919%2003), Value: value, Position: fmt.Appendf(nil, "%09d", n)})
				}
				if err := p.Stop(t.Context()); err != nil {
					t.Error(err)
				}
				settled[i], shares[i] = settled[i]+int(p.Progress().Settled), p.Allowance()
			})
		}
		workers.Wait()
		allowance = poller.CombineAllowances(shares)
	}
	events, cost := float64(settled[0]+settled[1]+settled[2]+settled[3]), float64(max(size, 1000))
	if s.perLane {
		cost = float64(size)
	}
	admitted := float64(s.units)*s.length.Seconds()/2 + float64(s.unitsNow())*(time.Since(s.began)-s.length/2).Seconds()
	return events * cost / 1e6 / admitted, float64(s.sent) / events
}

// The clock is synctest's, so these figures do not depend on the machine. Each pipeline is new, and has to find the limit.
func TestAPublisherUsesWhatAStreamAdmitsAndSendsLittleTwice(t *testing.T) {
	t.Parallel()
	const wait = 4 * time.Second
	for _, c := range []struct {
		name string
		size int
		service
		// chancy cases come near a target or miss it, by the order in which goroutines run. They only have to stay near.
		chancy bool
	}{
		{"one shard", 700, service{units: 1, stated: true}, false},
		{"eight shards", 5000, service{units: 8, stated: true}, false},
		{"large events", 20_000, service{units: 1, stated: true}, false},
		{"large events on four shards", 20_000, service{units: 4, stated: true}, true},
		{"more shards", 2000, service{units: 1, later: 4, stated: true}, false},
		{"fewer shards", 2000, service{units: 4, later: 1, stated: true}, false},
		{"a quota", 700, service{lanes: 16, units: 1}, false},
		{"a quota by the minute", 4000, service{lanes: 4, units: 2, perLane: true, stated: true}, true},
		{"ordering keys", 700, service{lanes: 2, units: 2, perLane: true, stated: true}, true},
		{"a unit that asks for a wait", 700, service{lanes: 4, units: 1, wait: wait}, false},
		{"large events on such a unit", 20_000, service{lanes: 4, units: 1, wait: wait}, false},
		{"five such units", 5000, service{lanes: 8, units: 5, wait: wait}, true},
		{"more such units", 5000, service{lanes: 4, units: 1, later: 2, wait: wait}, true},
		{"fewer such units", 5000, service{lanes: 4, units: 2, later: 1, wait: wait}, true},
	} {
		for _, bySecond := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, by the second %t", c.name, bySecond), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := &meteredStream{service: c.service, bySecond: bySecond, length: 2 * time.Minute}
					if c.later > 0 {
						// A stream that asks for a wait is tried only every minute or two.
						s.length = 3*time.Minute + 180*c.wait
					}
					used, each := s.relay(t, c.size)
					t.Logf("used %.3f, and sent %.3f for each", used, each)
					least, most := 0.85, 1.05
					if c.chancy {
						least, most = 0.65, 1.2
					}
					if used < least || each > most || s.reordered {
						t.Errorf("want %.2f or more, and %.2f or less; reordered: %t", least, most, s.reordered)
					}
				})
			})
		}
	}
}

func TestStrayRefusalsDoNotWearTheRateDown(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &meteredStream{service: service{units: 8, stray: 0.03}, length: time.Minute}
		if used, _ := s.relay(t, 5000); used < 0.6 {
			t.Errorf("it used %.2f of the stream", used)
		}
	})
}

func TestThrottlingFailsOnlyARunThatGetsNowhere(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		// The minute's quota is spent in six seconds.
		s := &meteredStream{service: service{lanes: 10, units: 1, perLane: true}, began: time.Now(), random: rand.New(rand.NewPCG(1, 2)), quotas: map[int]*testbed.Quota{}, newest: map[string]string{}}
		run := func(messages int) error {
			p := poller.NewPublisher(s, func(context.Context) error { return nil })
			defer func() { _ = p.Stop(t.Context()) }()
			for n, value := 0, make([]byte, 100_000); n < messages; n++ {
				if err := p.Publish(t.Context(), &poller.Message{Key: fmt.Append(nil, n), Value: value}); err != nil {
					return err
				}
			}
			return p.Flush(t.Context())
		}
		if err := run(700); err != nil || time.Since(s.began) < time.Minute {
			t.Errorf("a run that had progressed ended after %s with %v", time.Since(s.began), err)
		}
		s.spent[1] = 60e6
		if err := run(1); !poller.IsThrottled(err) {
			t.Errorf("a run of which nothing was accepted ended with %v", err)
		}
	})
}
