package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/rowferry/rowferry/poller/triggers"
	"github.com/rowferry/rowferry/tests/internal/rig"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

var triggerRows = flag.Int("trigger-rows", 5_000_000, "rows of the table that triggers capture")

const (
	mariaTable = `CREATE TABLE orders (id bigint PRIMARY KEY, account int NOT NULL, name varchar(50), email varchar(80),
		amount decimal(12,2), paid boolean, placed datetime(6), token char(32))`
	mariaInsert = `INSERT INTO orders SELECT seq, seq %% 5000, CONCAT('Customer ', seq), CONCAT('customer', seq, '@example.com'),
		seq %% 100000 / 100, seq %% 2, '2026-01-01' + INTERVAL seq * 1.5 SECOND, md5(seq) FROM seq_1_to_%d`
)

// triggerSource is a database with the table orders.
type triggerSource struct {
	name, url, table string
	exec             func(sql string) error
	// load fills the table, and tidy does what the server would in the background.
	load, tidy []string
}

func (b *bench) triggers(ctx context.Context) error {
	// An application's commit waits for the disk, and the cost of a single row is measured against that.
	server, err := testbed.StartPostgres(ctx, testbed.PostgresOptions{Settings: map[string]string{
		"wal_level": "replica", "fsync": "on", "shared_buffers": "1GB", "max_wal_size": "16GB", "autovacuum": "off",
	}})
	if err != nil {
		return err
	}
	defer server.Stop()
	postgres, err := server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	if err := b.triggersOn(ctx, triggerSource{
		"Postgres", postgres.URL, "public.orders", func(sql string) error { _, err := postgres.Pool.Exec(ctx, sql); return err },
		[]string{table, fmt.Sprintf(insert, "1", fmt.Sprint(*triggerRows))}, []string{"VACUUM ANALYZE", "CHECKPOINT"},
	}); err != nil {
		return err
	}

	mariaDB, err := testbed.StartMariaDB(ctx, "--innodb-buffer-pool-size=2G", "--innodb-log-file-size=2G", "--innodb-flush-log-at-trx-commit=1")
	if err != nil {
		return err
	}
	defer mariaDB.Stop()
	maria, err := mariaDB.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = maria.Pool.Close() }()
	return b.triggersOn(ctx, triggerSource{
		"MariaDB", maria.URL, maria.Name + ".orders", func(sql string) error { _, err := maria.Pool.ExecContext(ctx, sql); return err },
		[]string{mariaTable, fmt.Sprintf(mariaInsert, *triggerRows)}, []string{"ANALYZE TABLE orders"},
	})
}

func (s triggerSource) run(statements ...string) error {
	for _, sql := range statements {
		if err := s.exec(sql); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) triggersOn(ctx context.Context, s triggerSource) error {
	fmt.Printf("\nTriggers on %s, on a table of %d rows\n", s.name, *triggerRows)
	if err := s.run(slices.Concat(s.load, s.tidy)...); err != nil {
		return err
	}
	p, err := b.newPipeline(ctx, &testbed.Database{URL: s.url}, "triggers", "CAPTURE=triggers", "TABLES="+s.table, "BUDGET=10m", fmt.Sprint("WORKERS=", workers))
	if err != nil {
		return err
	}
	if err := p.writeCost(ctx, s.table); err != nil {
		return err
	}
	whole, err := p.publish(ctx, *triggerRows, "snapshot", s.table, "--wait")
	if err != nil {
		return err
	}
	// change updates one row in so many, and polls.
	change := func(every int) (measurement, error) {
		if err := s.run(append([]string{fmt.Sprintf("UPDATE orders SET account = account + 1 WHERE id %% %d = 0", every)}, s.tidy...)...); err != nil {
			return measurement{}, err
		}
		return p.publish(ctx, *triggerRows/every, "poll")
	}
	var seconds []float64
	for range *repeats {
		m, err := change(100)
		if err != nil {
			return err
		}
		seconds = append(seconds, m.seconds)
	}
	large, err := change(5)
	if err != nil {
		return err
	}
	b.report("a snapshot, s", whole.seconds, 0)
	b.report("a run after 1% of the rows changed, s", median(seconds), 0)
	b.report("that run / the snapshot", median(seconds)/whole.seconds, 0.1)
	b.report("a run after one transaction changed 20%, s", large.seconds, 0)
	b.report("peak memory of that run, MiB", large.mebibytes, 100)
	b.report("peak memory of all workers together, MiB", whole.mebibytes, 100)
	return p.remove(ctx)
}

// publish runs a command that must publish so many events, and then removes them.
func (p *trial) publish(ctx context.Context, events int, args ...string) (measurement, error) {
	m, err := p.run(ctx, args...)
	if err != nil {
		return m, err
	}
	if m.Events != int64(events) || !m.CaughtUp {
		return m, fmt.Errorf("rowferry %s published %d of %d events", args[0], m.Events, events)
	}
	files, _ := filepath.Glob(filepath.Join(p.dir, "*.jsonl")) // The pattern is well formed.
	for _, file := range files {
		if err := os.Remove(file); err != nil {
			return m, err
		}
	}
	return m, nil
}

func (p *trial) writeCost(ctx context.Context, table string) error {
	output, err := rig.Output(p.Command(ctx, p.variables, "write-cost", table, "--rows", "20000"))
	if err != nil {
		return err
	}
	var cost triggers.WriteCost
	if err := json.Unmarshal(output, &cost); err != nil {
		return err
	}
	for _, w := range cost.Writes {
		kind := map[bool]string{false: "single-row", true: "bulk"}[w.Bulk]
		p.report(fmt.Sprintf("%s %s, µs added to a row's %.1f", kind, w.Statement, w.Without), w.With-w.Without, 0)
	}
	return nil
}
