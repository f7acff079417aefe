package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/rowferry/rowferry/tests/internal/testbed"
)

var tick = flag.Duration("tick", time.Minute, "the scheduler's interval while lingering; each repeat is one run")

const (
	changesPerSecond = 1000
	// openFor is how much of that traffic the long transaction has outlasted when the measurement starts.
	openFor = 5 * time.Minute
)

func (b *bench) lingering(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		fmt.Println("\nlinger: left out, since it reads the server's processor time from /proc")
		return nil
	}
	for _, long := range []bool{false, true} {
		fmt.Printf("\nlinger: %d one-row transactions a second, a hand-over every %s, behind a long transaction: %t (%d runs)\n", changesPerSecond, *tick, long, *repeats)
		if err := b.linger(ctx, long); err != nil {
			return err
		}
	}
	return nil
}

// linger runs rowferry and pg_recvlogical side by side, on the same changes.
func (b *bench) linger(ctx context.Context, behindLongTransaction bool) error {
	db, err := b.Server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	if _, err := db.Pool.Exec(ctx, table+"; CREATE TABLE held (id int)"); err != nil {
		return err
	}
	p, err := b.newPipeline(ctx, db, "linger", "TABLES=public.orders")
	if err != nil {
		return err
	}
	first := 1
	if behindLongTransaction {
		tx, err := db.Pool.Begin(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback(ctx) }()
		first += changesPerSecond * int(openFor.Seconds())
		_, err = tx.Exec(ctx, "INSERT INTO held VALUES (1)")
		if _, loadErr := db.Pool.Exec(ctx, inserts(first-1, 1)); err != nil || loadErr != nil {
			return errors.Join(err, loadErr)
		}
	}
	if _, err := p.run(ctx, "poll"); err != nil {
		return err
	}
	if _, err := db.Pool.Exec(ctx, "SELECT pg_copy_logical_replication_slot('linger', 'baseline')"); err != nil {
		return err
	}
	receiver := b.receiver(ctx, db, p.name)
	runs := []*exec.Cmd{receiver}
	next := func() error {
		runs = append(runs, p.Command(ctx, p.variables, "poll", "--linger", "--budget", (*tick*5/2).String()))
		return runs[len(runs)-1].Start()
	}
	if err := errors.Join(receiver.Start(), next()); err != nil {
		return err
	}
	time.Sleep(3 * time.Second) // Both have started, and neither is charged for that.
	var sender int
	if err := db.Pool.QueryRow(ctx, "SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'baseline'").Scan(&sender); err != nil {
		return err
	}

	traffic, stop := context.WithCancel(ctx)
	defer stop()
	var others sync.WaitGroup
	var written int
	var delays []float64
	start := fileSize(p.file("orders"))
	others.Go(func() { written = writeSteadily(traffic, db, first) })
	others.Go(func() { delays = timeArrivals(traffic, p.file("orders"), start) })
	// A run's server processes are charged when they end. The first run's began before the traffic, so it only leads in.
	time.Sleep(2 * time.Second)
	var ratios, shares []float64
	for i := range *repeats + 1 {
		ours, theirs := b.endedServerSeconds(), processSeconds(sender, 13)
		if err := next(); err != nil {
			return err
		}
		if err := runs[len(runs)-2].Wait(); err != nil {
			return fmt.Errorf("a lingering run: %w", err)
		}
		time.Sleep(100 * time.Millisecond)
		if i > 0 {
			shares = append(shares, (b.endedServerSeconds()-ours)/tick.Seconds())
		}
		if i < *repeats {
			time.Sleep(*tick)
			ratios = append(ratios, (processSeconds(sender, 13)-theirs)/tick.Seconds())
		}
	}
	stop()
	others.Wait()
	for _, process := range []*exec.Cmd{receiver, runs[len(runs)-1]} {
		_ = process.Process.Signal(syscall.SIGINT)
		_ = process.Wait()
	}
	if len(delays) < written-changesPerSecond {
		return fmt.Errorf("%d of %d changes arrived", len(delays), written)
	}
	slices.Sort(delays)
	limit := 250.0
	if behindLongTransaction {
		limit = 0
	}
	b.report("commit to stream, median, ms", median(delays), 0)
	b.report("commit to stream, 99th percentile, ms", delays[len(delays)*99/100], limit)
	b.report("commit to stream, longest, ms", delays[len(delays)-1], 0)
	b.report("server's processor for pg_recvlogical, %", 100*median(ratios), 0)
	b.report("server's processor for rowferry, %", 100*median(shares), 0)
	b.report("rowferry / pg_recvlogical", median(shares)/median(ratios), 2)
	return errors.Join(dropBaseline(ctx, db), p.remove(ctx))
}

// writeSteadily keeps to its timetable, so a slow commit is followed by quicker ones.
func writeSteadily(ctx context.Context, db *testbed.Database, first int) (written int) {
	conn, err := db.Pool.Acquire(ctx)
	if err != nil {
		return 0
	}
	defer conn.Release()
	if _, err := conn.Conn().Prepare(ctx, "one", fmt.Sprintf(insert, "$1::int", "$1::int")); err != nil {
		return 0
	}
	for began := time.Now(); ctx.Err() == nil; written++ {
		time.Sleep(time.Until(began.Add(time.Duration(written) * time.Second / changesPerSecond)))
		if _, err := conn.Exec(context.WithoutCancel(ctx), "one", first+written); err != nil {
			break
		}
	}
	return written
}

// timeArrivals returns the milliseconds from each change's commit to its line in the file.
func timeArrivals(ctx context.Context, path string, from int64) (delays []float64) {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	lines := bufio.NewReader(io.NewSectionReader(file, from, 1<<62))
	for line := []byte(nil); ctx.Err() == nil; {
		more, err := lines.ReadBytes('\n')
		if line = append(line, more...); err != nil {
			time.Sleep(2 * time.Millisecond)
			continue
		}
		var record struct {
			Value struct {
				Source struct {
					Micros int64 `json:"ts_us"`
				}
			}
		}
		if json.Unmarshal(line, &record) == nil {
			delays = append(delays, float64(time.Now().UnixMicro()-record.Value.Source.Micros)/1000)
		}
		line = line[:0]
	}
	return delays
}
