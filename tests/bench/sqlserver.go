package main

import (
	"bufio"
	"context"
	"database/sql"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	_ "github.com/microsoft/go-mssqldb"

	"github.com/rowferry/rowferry/tests/internal/sqlserver"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

var standIn = flag.Bool("stand-in", false, "serve the SQL Server stand-in, as the sqlserver benchmark has a second process do")

// serveStandIn prints its URL, loads the rows when it reads a line, and ends with its input.
func serveStandIn() {
	server, err := sqlserver.Start(sqlserver.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(server.URL())
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		if err := server.Load("dbo.orders", *rows, 100, func(i int) []any {
			return []any{i, i % 5000, fmt.Sprint("Customer ", i), fmt.Sprint("customer", i, "@example.com"), float64(i%100000) / 100, i%2 == 0,
				time.Unix(1767225600+int64(i), 5e8).UTC(), fmt.Sprintf("00000000-0000-0000-0000-%012x", i)}
		}); err != nil {
			log.Fatal(err)
		}
		fmt.Println("loaded")
	}
}

func (b *bench) sqlServer(ctx context.Context) error {
	fmt.Printf("\nA backlog of %d inserts on the SQL Server stand-in, in transactions of 100 (median of %d)\n", *rows, *repeats)
	self, err := os.Executable()
	if err != nil {
		return err
	}
	server := exec.CommandContext(ctx, self, "-stand-in", fmt.Sprint("-rows=", *rows))
	server.Stderr = os.Stderr
	input, _ := server.StdinPipe() // These fail only after Start.
	output, _ := server.StdoutPipe()
	if err := server.Start(); err != nil {
		return err
	}
	defer func() { _, _ = input.Close(), server.Wait() }()
	var url string
	if _, err := fmt.Fscanln(output, &url); err != nil {
		return err
	}
	db, err := sql.Open("sqlserver", url+"&packet+size=16383")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `CREATE TABLE orders (id bigint PRIMARY KEY, account int NOT NULL, name nvarchar(50), email varchar(80),
		amount decimal(12,2), paid bit, placed datetime2(3), token uniqueidentifier);
		EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 'orders', @role_name = NULL`); err != nil {
		return err
	}
	pipelines := make([]*trial, *repeats)
	for i := range pipelines {
		if pipelines[i], err = b.newPipeline(ctx, &testbed.Database{URL: url}, fmt.Sprint("sqlserver_", i), "TABLES=dbo.orders"); err != nil {
			return err
		}
	}
	_, _ = fmt.Fprintln(input) // If the server has ended, so has its output.
	if _, err := fmt.Fscanln(output, new(string)); err != nil {
		return err
	}
	var bare, ours, memory []float64
	for _, p := range pipelines {
		scanning, err := timed(func() error { return scanChanges(ctx, db) })
		if err != nil {
			return err
		}
		m, err := p.run(ctx, "poll", "--budget", "10m")
		if err != nil {
			return err
		}
		if m.Events != int64(*rows) || !m.CaughtUp {
			return fmt.Errorf("the poll published %d of %d rows", m.Events, *rows)
		}
		bare, ours, memory = append(bare, scanning), append(ours, m.seconds), append(memory, m.mebibytes)
		if err := p.remove(ctx); err != nil {
			return err
		}
	}
	b.report("the bare driver's scan, s", median(bare), 0)
	b.report("rowferry poll to a file, s", median(ours), 0)
	b.report("rowferry / bare scan", median(ours)/median(bare), 1.5)
	b.report("rowferry's peak memory, MiB", slices.Max(memory), 100)
	return nil
}

func scanChanges(ctx context.Context, db *sql.DB) error {
	changes, err := db.QueryContext(ctx, `SELECT * FROM cdc.fn_cdc_get_all_changes_dbo_orders(sys.fn_cdc_get_min_lsn('dbo_orders'), sys.fn_cdc_get_max_lsn(), 'all update old')
		ORDER BY __$start_lsn, __$seqval, __$operation`)
	if err != nil {
		return err
	}
	defer changes.Close()
	values, count := make([]any, 12), 0
	for i := range values {
		values[i] = new(any)
	}
	for ; changes.Next(); count++ {
		if err := changes.Scan(values...); err != nil {
			return err
		}
	}
	if changes.Err() == nil && count != *rows {
		return fmt.Errorf("the scan read %d of %d rows", count, *rows)
	}
	return changes.Err()
}
