package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// limitedStream is a stand-in that admits so many events a second, and counts those it was sent.
type limitedStream struct {
	variables []string
	sent      func() int
	stop      func()
}

// limits copies a table, or relays a backlog, to streams that refuse what is over their rate. Each pipeline starts with no allowance.
func (b *bench) limits(ctx context.Context) error {
	for _, c := range []struct {
		name, about, key string
		units, rows      int
		backlog          bool
		start            func(context.Context, int) (limitedStream, error)
	}{
		{"limits/shard", "A snapshot into one Kinesis shard", "g", 1, *rows / 10, false, limitedKinesis},
		{"limits/shards", "A snapshot with UUID keys into eight Kinesis shards", "md5(g::text)::uuid", 8, *rows / 2, false, limitedKinesis},
		{"limits/unit", "A snapshot into one Event Hubs unit", "g", 1, *rows / 10, false, limitedEventHubs},
		{"limits/backlog", "A backlog into one Kinesis shard", "g", 1, *rows / 10, true, limitedKinesis},
	} {
		if !strings.HasPrefix(c.name, *only) {
			continue
		}
		fmt.Printf("\n%s: %d rows\n", c.about, c.rows)
		db, err := b.Server.CreateDatabase(ctx)
		if err != nil {
			return err
		}
		rows := fmt.Sprintf("SELECT %s AS id, g AS n FROM generate_series(1, %d) g", c.key, c.rows)
		if _, err := db.Pool.Exec(ctx, "CREATE TABLE narrow AS "+rows+" WITH NO DATA; ALTER TABLE narrow ADD PRIMARY KEY (id)"); err != nil {
			return err
		}
		stream, err := c.start(ctx, c.units)
		if err != nil {
			return err
		}
		seconds, err := b.drainInto(ctx, db, stream, "INSERT INTO narrow "+rows+"; ANALYZE narrow", c.backlog)
		sent := stream.sent()
		if stream.stop(); err != nil {
			return err
		}
		b.report("events a second", float64(c.rows)/seconds, 0)
		b.report("its time / the least that the stream allows", seconds*float64(1000*c.units)/float64(c.rows), 1/0.85)
		b.report("records sent for each event", float64(sent)/float64(c.rows), 1.05)
	}
	return nil
}

// drainInto fills the table before or after setup, and times the polls that publish it.
func (b *bench) drainInto(ctx context.Context, db *testbed.Database, stream limitedStream, fill string, backlog bool) (seconds float64, err error) {
	if !backlog {
		if _, err := db.Pool.Exec(ctx, fill); err != nil {
			return 0, err
		}
	}
	p := b.unready(db, "limits")
	if p.variables = append(p.variables, stream.variables...); !backlog {
		p.variables = append(p.variables, "ROWFERRY_SNAPSHOT=initial")
	}
	if _, err := p.run(ctx, "setup"); err != nil {
		return 0, err
	}
	if backlog {
		if _, err := db.Pool.Exec(ctx, fill); err != nil {
			return 0, err
		}
	}
	for m := (measurement{}); !m.CaughtUp; seconds += m.seconds {
		if m, err = p.run(ctx, "poll"); err != nil {
			return 0, err
		}
	}
	return seconds, p.remove(ctx)
}

func limitedKinesis(ctx context.Context, shards int) (limitedStream, error) {
	cloud, err := testbed.StartAWS(ctx, testbed.AWSOptions{})
	if err != nil {
		return limitedStream{}, err
	}
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Shards: shards, BySecond: true, Latency: callLatency})
	return limitedStream{
		variables: append(cloud.Variables(), "ROWFERRY_STREAM=kinesis://limited"),
		sent:      func() int { return cloud.Kinesis.Sent("limited") }, stop: cloud.Stop,
	}, cloud.Kinesis.CreateStream(ctx, testbed.KinesisStream{Name: "limited"})
}

func limitedEventHubs(_ context.Context, units int) (limitedStream, error) {
	namespace, err := testbed.StartEventHubs(testbed.Hub{Name: "limited", Partitions: 4})
	if err != nil {
		return limitedStream{}, err
	}
	namespace.SetFaults(testbed.EventHubsFaults{ThroughputUnits: units, Latency: callLatency})
	return limitedStream{
		variables: []string{azureconfig.EventHubsVariable + "=" + namespace.ConnectionString(), "ROWFERRY_STREAM=eventhubs://bench-namespace/limited"},
		sent:      namespace.Sent, stop: namespace.Stop,
	}, nil
}
