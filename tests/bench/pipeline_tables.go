package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// tableLatency lies between rowferry and the database.
const tableLatency = 2 * time.Millisecond

// pipelineTables sets up, copies, polls and removes a pipeline of one-row tables, at two sizes.
func (b *bench) pipelineTables(ctx context.Context) error {
	link, err := testbed.StartPostgresLink(ctx, b.Server, tableLatency)
	if err != nil {
		return err
	}
	db, err := b.Server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	made := 0
	grow := func(tables int, each string) error {
		_, err := db.Pool.Exec(ctx, fmt.Sprintf(`DO $$ BEGIN FOR n IN %d..%d LOOP EXECUTE format('%s', n); IF n %% 100 = 0 THEN COMMIT; END IF; END LOOP; END $$`, made+1, tables, each))
		if made = tables; err == nil {
			_, err = db.Pool.Exec(ctx, "ANALYZE pg_class, pg_attribute, pg_index")
		}
		return err
	}
	var before measurement
	for _, tables := range []int{1000, 10_000} {
		fmt.Printf("\nA pipeline of %d tables of one row, %s from its database\n", tables, tableLatency)
		if err := grow(tables, "CREATE TABLE customer_orders_%1$s (id int PRIMARY KEY, v int); INSERT INTO customer_orders_%1$s VALUES (1, 1)"); err != nil {
			return err
		}
		p := b.unready(db, "tables", "SOURCE="+link.URL(db), "SNAPSHOT=initial", "STREAM=file://"+filepath.Join(b.Dir, "tables", "events.jsonl"))
		copied, err := p.lifeOfTables(ctx, link, tables)
		if err != nil {
			return err
		}
		if before.seconds > 0 {
			b.report("the snapshot's time / that of a tenth", copied.seconds/before.seconds, 12)
			b.report("its CPU / that of a tenth", copied.processorSeconds/before.processorSeconds, 12)
		}
		before = copied
	}
	if err := grow(20_001, "CREATE TABLE bare_%1$s (); ALTER TABLE bare_%1$s REPLICA IDENTITY FULL"); err != nil {
		return err
	}
	_, err = b.newPipeline(ctx, db, "refused")
	var leftovers int
	if err := db.Pool.QueryRow(ctx, "SELECT count(*) FROM pg_publication").Scan(&leftovers); err != nil {
		return err
	}
	if err == nil || !strings.Contains(err.Error(), "takes up to 20000") || leftovers > 0 {
		return fmt.Errorf("a setup of %d tables left %d publications, and ended with: %w", made, leftovers, err)
	}
	return nil
}

// lifeOfTables returns the sum of the polls that took the snapshots.
func (p *trial) lifeOfTables(ctx context.Context, link *testbed.PostgresLink, tables int) (copied measurement, _ error) {
	m, err := p.run(ctx, "setup")
	if err != nil {
		return copied, err
	}
	p.report("setup, in seconds", m.seconds, 0)
	link.Take()
	for m = (measurement{}); !m.CaughtUp; {
		if m, err = p.run(ctx, "poll"); err != nil {
			return copied, err
		}
		copied.seconds, copied.processorSeconds = copied.seconds+m.seconds, copied.processorSeconds+m.processorSeconds
		copied.Events, copied.mebibytes = copied.Events+m.Events, max(copied.mebibytes, m.mebibytes)
	}
	traffic := link.Take()
	p.report("the snapshot, in seconds", copied.seconds, 0)
	p.report("its CPU, in seconds", copied.processorSeconds, 0)
	p.report("its peak memory, in MiB", copied.mebibytes, 256)
	p.report("its events for each row", float64(copied.Events)/float64(tables), 1.05)
	p.report("its round trips for each table", float64(traffic.RoundTrips)/float64(tables), 2.79)
	p.report("its connections for 500 tables", float64(traffic.Connections)*500/float64(tables), 50)
	if m, err = p.run(ctx, "poll"); err != nil {
		return copied, err
	}
	p.report("an idle poll, in seconds", m.seconds, 0)
	p.report("its peak memory, in MiB", m.mebibytes, 256)
	main, err := os.Stat(filepath.Join(p.dir, "state", p.name+".json"))
	if err != nil {
		return copied, err
	}
	p.report("the item that each save writes, in KiB", float64(main.Size())/1024, 4)
	return copied, p.remove(ctx)
}
