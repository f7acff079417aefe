package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// limitCase is a table's rows, which are copied or relayed to a stream that enforces a rate.
type limitCase struct {
	name, about string
	start       startStream
	events      int
	// key and value are SQL for the row g, and are g by default.
	key, value string
	// backlog inserts the rows after setup. hot makes them updates of one row.
	backlog, hot bool
	settings     []string
	// leastRate, unless it is zero, is a target in events a second.
	leastRate float64
}

func limitCases() []limitCase {
	n, shard := *rows/10, kinesisOptions{shards: 1}.start
	aggregating, uuid := kinesisOptions{shards: 1, aggregate: true}.start, "md5(g::text)::uuid"
	return []limitCase{
		{name: "kinesis/shard", about: "A snapshot into one Kinesis shard", start: shard, events: n},
		{name: "kinesis/uuid", about: "A snapshot with UUID keys into eight Kinesis shards", start: kinesisOptions{shards: 8}.start, events: 5 * n, key: uuid},
		{name: "kinesis/backlog", about: "A backlog into one Kinesis shard", start: shard, events: n, backlog: true},
		{name: "kinesis/large", about: "A snapshot of 20 kB rows into one Kinesis shard", start: shard, events: n / 20, value: "repeat('x', 20000)"},
		{name: "kinesis/functions", about: "A snapshot with UUID keys by Lambda functions into one Kinesis shard", start: kinesisOptions{shards: 1, functions: true}.start, events: n, key: uuid},
		{name: "kinesis/more", about: "A snapshot into one Kinesis shard that becomes three", start: kinesisOptions{shards: 1, later: 3}.start, events: 5 * n / 2},
		{name: "kinesis/fewer", about: "A snapshot into three Kinesis shards that become one", start: kinesisOptions{shards: 3, later: 1}.start, events: 2 * n},
		{name: "unit/snapshot", about: "A snapshot into one Event Hubs unit", start: oneUnit, events: n},
		{name: "unit/backlog", about: "A backlog into one Event Hubs unit", start: oneUnit, events: n, backlog: true},
		{name: "pubsub/keys", about: "A snapshot into two Pub/Sub ordering keys", start: limitedPubSub(2, smallRegion), events: 2 * n},
		// A run that began while the quota is spent would get nowhere, and fail.
		{name: "pubsub/quota", about: "A snapshot into two such keys, with a quota of 60 MB a minute", start: limitedPubSub(2, 60e6), events: 2 * n, settings: []string{"BUDGET=10m"}},
		{name: "kafka/snapshot", about: "A snapshot into Kafka with a quota of 100 kB a second", start: limitedKafka(100e3), events: 3 * n / 2},
		{name: "kafka/backlog", about: "A backlog into Kafka with a quota of 100 kB a second", start: limitedKafka(100e3), events: 3 * n / 2, backlog: true},
		{name: "hot/plain", about: "One row's updates into one Kinesis shard", start: shard, events: 12 * n / 100, hot: true},
		{name: "hot/aggregated", about: "The same with aggregation", start: aggregating, events: 12 * n / 100, hot: true, leastRate: 5000},
		{name: "hot/flat", about: "The same with aggregation, as flattened events", start: aggregating, events: 12 * n / 100, hot: true, leastRate: 5000, settings: []string{"UNWRAP_TABLES=public.*"}},
	}
}

// limits runs a few cases at a time, since they mostly wait. Each pipeline starts with no allowance.
func (b *bench) limits(ctx context.Context) (err error) {
	signal.Reset(syscall.SIGPIPE) // A stand-in that answers a run which has ended must not stop the rig.
	var running sync.WaitGroup
	var printing sync.Mutex
	places := make(chan struct{}, 2*runtime.NumCPU())
	for _, c := range limitCases() {
		if !strings.HasPrefix("limits/"+c.name, *only) {
			continue
		}
		places <- struct{}{}
		running.Go(func() {
			defer func() { <-places }()
			report, failure := b.limit(ctx, c)
			printing.Lock()
			defer printing.Unlock()
			if fmt.Printf("\nlimits/%s. %s: %d events\n", c.name, c.about, c.events); failure != nil {
				err = errors.Join(err, fmt.Errorf("limits/%s: %w", c.name, failure))
				return
			}
			report()
		})
		time.Sleep(2 * time.Second) // A start takes the processor.
	}
	running.Wait()
	return err
}

func (b *bench) limit(ctx context.Context, c limitCase) (report func(), _ error) {
	stream, err := c.start(ctx, b, c.events)
	if err != nil {
		return nil, err
	}
	defer stream.stop()
	p, err := b.fill(ctx, c, stream)
	if err != nil {
		return nil, err
	}
	if stream.begin != nil {
		more, err := stream.begin(ctx, p.variables)
		if err != nil {
			return nil, err
		}
		p.variables = append(p.variables, more...)
	}
	began := time.Now()
	for m := (measurement{}); !m.CaughtUp; {
		if m, err = p.measure(ctx, "poll"); err != nil {
			return nil, err
		}
	}
	seconds, sent, events := time.Since(began).Seconds(), stream.traffic(), float64(c.events)
	return func() {
		b.reportLeast("events a second", events/seconds, c.leastRate)
		if share := events * sent.eventBytes / stream.admits(seconds); c.hot {
			b.report("share of what the stream admits", share, 0)
		} else {
			b.reportLeast("share of what the stream admits", share, 0.85)
		}
		b.report("records sent for each event", float64(sent.records)/events, 1.05)
	}, p.remove(ctx)
}

// fill returns a pipeline that is set up, and has the case's events before it.
func (b *bench) fill(ctx context.Context, c limitCase, stream limitedStream) (*trial, error) {
	db, err := b.Server.CreateDatabase(ctx)
	if err != nil {
		return nil, err
	}
	rows := fmt.Sprintf("SELECT %s AS id, %s AS n FROM generate_series(1, %d) g", cmp.Or(c.key, "g"), cmp.Or(c.value, "g"), c.events)
	before, after := "CREATE TABLE narrow AS "+rows+" WITH NO DATA; ALTER TABLE narrow ADD PRIMARY KEY (id); ", "INSERT INTO narrow "+rows
	p := b.unready(db, strings.ReplaceAll(c.name, "/", "_"), c.settings...)
	switch p.variables = append(p.variables, stream.variables...); {
	case c.hot:
		before += "INSERT INTO narrow VALUES (1, 0)"
		after = fmt.Sprintf("DO $$ BEGIN FOR i IN 1..%d LOOP UPDATE narrow SET n = i; COMMIT; END LOOP; END $$", c.events)
	case !c.backlog:
		before, after = before+after+"; ANALYZE narrow", "SELECT"
		p.variables = append(p.variables, "ROWFERRY_SNAPSHOT=initial")
	}
	if _, err := db.Pool.Exec(ctx, before); err != nil {
		return nil, err
	}
	if _, err := p.measure(ctx, "setup"); err != nil {
		return nil, err
	}
	_, err = db.Pool.Exec(ctx, after)
	return p, err
}
