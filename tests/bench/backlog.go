package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/tests/internal/rig"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// workload is a backlog, and its targets. A target of zero is none.
type workload struct {
	name, title  string
	schema, load string
	events       int
	// ofBare and ofReceiver are the most time, against the server's bare decoding and pg_recvlogical.
	ofBare, ofReceiver, mebibytes float64
}

// inserts loads orders in transactions of this size.
func inserts(total, size int) string {
	return fmt.Sprintf("DO $$ BEGIN FOR low IN 1..%d BY %d LOOP %s; COMMIT; END LOOP; END $$",
		total, size, fmt.Sprintf(insert, "low", fmt.Sprintf("least(low + %d, %d)", size-1, total)))
}

func workloads() []workload {
	n, wide := *rows, max(*rows/100, 1)
	eachTable := func(statement string) string { // It stands for orders_0 to orders_999.
		return fmt.Sprintf("EXECUTE replace($sql$%s$sql$, ' orders ', ' orders_' || low / 100 %% 1000 || ' ')", statement)
	}
	return []workload{
		{"backlog/plain", "in transactions of 100", table, inserts(n, 100), n, 1.5, 1.0 / 3, 64},
		{"backlog/tenfold", "in transactions of 100", table, inserts(10*n, 100), 10 * n, 2, 0, 64},
		{
			"backlog/tables", "in transactions of 100, over 1,000 tables",
			"DO $$ BEGIN FOR low IN 0..99900 BY 100 LOOP " + eachTable(table) + "; COMMIT; END LOOP; END $$",
			fmt.Sprintf("DO $$ BEGIN FOR low IN 1..%d BY 100 LOOP %s USING low; COMMIT; END LOOP; END $$", n, eachTable(fmt.Sprintf(insert, "$1", "$1 + 99"))), n, 2, 0, 64,
		},
		{"backlog/single", "each in a transaction of its own", table, inserts(n, 1), n, 2, 0, 64},
		{
			"backlog/wide", "of 100 kB each", "CREATE TABLE documents (id int PRIMARY KEY, body text); ALTER TABLE documents ALTER body SET STORAGE EXTERNAL",
			fmt.Sprintf("DO $$ BEGIN FOR id IN 1..%d LOOP INSERT INTO documents VALUES (id, repeat(md5(id::text), 3125)); COMMIT; END LOOP; END $$", wide), wide, 2, 0, 64,
		},
		{"backlog/transaction", "in one transaction", table, inserts(n, n), n, 0, 0.6, 100},
	}
}

func (b *bench) backlogs(ctx context.Context) error {
	for _, w := range workloads() {
		if !strings.HasPrefix(w.name, *only) {
			continue
		}
		fmt.Printf("\n%s: %d inserts, %s (median of %d)\n", w.name, w.events, w.title, *repeats)
		if err := b.backlog(ctx, w); err != nil {
			return err
		}
	}
	return nil
}

// backlog gives every reader a slot of its own before the rows are written, so that all read the same WAL.
func (b *bench) backlog(ctx context.Context, w workload) error {
	db, err := b.Server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	if _, err := db.Pool.Exec(ctx, w.schema); err != nil {
		return err
	}
	pipelines := make([]*trial, *repeats)
	for i := range pipelines {
		name := fmt.Sprint("backlog_", i)
		if pipelines[i], err = b.newPipeline(ctx, db, name, "STREAM=file://"+b.Dir+"/"+name+"/events.jsonl"); err != nil {
			return err
		}
	}
	for _, sql := range []string{w.load, "CHECKPOINT"} {
		if _, err := db.Pool.Exec(ctx, sql); err != nil {
			return err
		}
	}
	var bare, received, ours, processor, server, disk, memory []float64
	for _, p := range pipelines {
		decoding, receiving, err := b.baselines(ctx, db, p.name, w.ofReceiver > 0)
		if err != nil {
			return err
		}
		m, err := p.run(ctx, "poll", "--budget", "10m")
		if err != nil {
			return err
		}
		if m.Events != int64(w.events) || !m.CaughtUp {
			return fmt.Errorf("the poll published %d of %d rows", m.Events, w.events)
		}
		size := fileSize(p.dir + "/events.jsonl")
		if err := p.remove(ctx); err != nil {
			return err
		}
		writing, err := b.writeZeros(size)
		if err != nil {
			return err
		}
		bare, received, disk = append(bare, decoding), append(received, receiving), append(disk, writing)
		ours, memory = append(ours, m.seconds), append(memory, m.mebibytes)
		processor, server = append(processor, m.processorSeconds), append(server, m.serverSeconds)
	}
	b.report("the server's bare decoding, s", median(bare), 0)
	b.report("writing as many bytes to the disk, s", median(disk), 0)
	b.report("rowferry poll to a file, s", median(ours), 0)
	b.report("rowferry's own processor time, s", median(processor), 0)
	b.report("the server's processor time for it, s", median(server), 0)
	b.report("rowferry / bare decoding", median(ours)/median(bare), w.ofBare)
	if w.ofReceiver > 0 {
		b.report("pg_recvlogical to /dev/null, s", median(received), 0)
		b.report("rowferry / pg_recvlogical", median(ours)/median(received), w.ofReceiver)
	}
	b.report("rowferry's peak memory, MiB", slices.Max(memory), w.mebibytes)
	return nil
}

// writeZeros is the floor that the disk sets: one file, synced once.
func (b *bench) writeZeros(size int64) (float64, error) {
	file, err := os.CreateTemp(b.Dir, "floor")
	if err != nil {
		return 0, err
	}
	defer func() { _, _ = file.Close(), os.Remove(file.Name()) }()
	return timed(func() error {
		for block := make([]byte, 1<<20); size > 0; size -= int64(len(block)) {
			if _, err := file.Write(block); err != nil {
				return err
			}
		}
		return file.Sync()
	})
}

// baselines leave the pipeline's slot as it is.
func (b *bench) baselines(ctx context.Context, db *testbed.Database, slot string, receive bool) (decoding, receiving float64, err error) {
	const peek = ` FROM pg_logical_slot_peek_binary_changes($1, NULL, NULL, 'proto_version', '1', 'publication_names', $2)`
	decoding, err = timed(func() error { return db.Pool.QueryRow(ctx, "SELECT count(*)"+peek, slot, slot).Scan(new(int64)) })
	if err != nil || !receive {
		return decoding, 0, err
	}
	var end string
	if err := db.Pool.QueryRow(ctx, "SELECT max(lsn)::text"+peek, slot, slot).Scan(&end); err != nil {
		return 0, 0, err
	}
	if _, err := db.Pool.Exec(ctx, "SELECT pg_copy_logical_replication_slot($1, 'baseline')", slot); err != nil {
		return 0, 0, err
	}
	receiving, err = timed(func() error {
		_, err := rig.Output(b.receiver(ctx, db, slot, "--endpos", end))
		return err
	})
	if err == nil {
		err = dropBaseline(ctx, db)
	}
	return decoding, receiving, err
}

// receiver prepares pg_recvlogical on the slot named baseline.
func (b *bench) receiver(ctx context.Context, db *testbed.Database, publication string, options ...string) *exec.Cmd {
	return exec.CommandContext(ctx, b.Server.Program("pg_recvlogical"), append([]string{
		"--start", "--no-loop", "--dbname", db.URL, "--slot", "baseline", "--file", os.DevNull, "--fsync-interval", "0",
		"--option", "proto_version=1", "--option", "publication_names=" + publication,
	}, options...)...)
}

func dropBaseline(ctx context.Context, db *testbed.Database) error {
	_, err := db.Pool.Exec(ctx, `DO $$ BEGIN
		WHILE (SELECT active FROM pg_replication_slots WHERE slot_name = 'baseline') LOOP PERFORM pg_sleep(0.01); END LOOP;
		PERFORM pg_drop_replication_slot('baseline'); END $$`)
	return err
}
