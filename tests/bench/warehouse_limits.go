package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/rowferry/rowferry/poller/warehouse/verify"
	"github.com/rowferry/rowferry/tests/internal/rig"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const (
	// functionMebibytes leaves a fifth of a 256 MiB function to its runtime.
	functionMebibytes = 200
	// tenfold is the most that ten times the job may cost.
	tenfold = 12
)

// mirror is a pipeline whose first snapshots are in its stream, and its empty warehouse.
type mirror struct {
	*trial
	source, mart *testbed.Database
}

func (b *bench) newMirror(ctx context.Context, statements ...string) (m mirror, err error) {
	if m.source, err = b.Server.CreateDatabase(ctx); err != nil {
		return m, err
	}
	if m.mart, err = b.Server.CreateDatabase(ctx); err != nil {
		return m, err
	}
	for _, sql := range statements {
		if _, err := m.source.Pool.Exec(ctx, sql); err != nil {
			return m, err
		}
	}
	m.trial, err = b.newPipeline(ctx, m.source, "mirror", "SNAPSHOT=initial", "BUDGET=10m", "SNAPSHOT_WINDOW=1m",
		"STREAM=file://"+b.Dir+"/mirror/events.jsonl", "WAREHOUSE="+m.mart.URL)
	for polled := (measurement{}); err == nil && !polled.CaughtUp; {
		polled, err = m.run(ctx, "poll")
	}
	return m, err
}

// repair spoils the warehouse, and must then fix just so many rows.
func (p *trial) repair(ctx context.Context, mart *testbed.Database, spoil string, rows int) (m measurement, err error) {
	if _, err := mart.Pool.Exec(ctx, spoil); err != nil {
		return m, err
	}
	var output []byte
	command := p.Command(ctx, p.variables, "verify", "--repair", "--wait", "0s", "--warehouse", mart.URL)
	if m.seconds, err = timed(func() (err error) {
		output, err = rig.Output(command)
		return err
	}); err != nil {
		return m, err
	}
	var summary verify.Verified
	last := output[bytes.LastIndexByte(output[:len(output)-1], '\n')+1:]
	if err := json.Unmarshal(last, &summary); err != nil || summary.Repaired != int64(rows) {
		return m, fmt.Errorf("verify did not repair %d rows: %s", rows, last)
	}
	m.mebibytes = peakMebibytes(command)
	_, err = p.run(ctx, "verify", "--wait", "0s", "--warehouse", mart.URL)
	return m, err
}

// warehouseTables has tables of one row and ten columns, no two of them alike.
func (b *bench) warehouseTables(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	link, err := testbed.StartPostgresLink(ctx, b.Server, 2*time.Millisecond)
	if err != nil {
		return err
	}
	fewer := map[string]float64{}
	for _, tables := range []int{*rows / 1000, *rows / 100} {
		fmt.Printf("\nA warehouse of %d tables, 2 ms away, as is the source\n", tables)
		var statements []string
		for i := range tables {
			statements = append(statements, fmt.Sprintf(`CREATE TABLE t%d (id bigint PRIMARY KEY, v%[1]d int, name text, email text, amount numeric(12,2),
				paid boolean, placed timestamptz, token uuid, day date, extra jsonb); INSERT INTO t%[1]d VALUES (1, 2, 'a', 'b', 3, true, now())`, i))
		}
		m, err := b.newMirror(ctx, statements...)
		if err != nil {
			return err
		}
		for _, step := range []struct {
			name string
			args []string
		}{{"first apply", []string{"apply", "--once"}}, {"idle apply", []string{"apply", "--once"}}, {"verify", []string{"verify", "--wait", "0s"}}} {
			took, err := m.run(ctx, append(step.args, "--source", link.URL(m.source), "--warehouse", link.URL(m.mart))...)
			if err != nil {
				return err
			}
			b.report(step.name+", s", took.seconds, 0)
			b.report("  its round trips", float64(link.Take().RoundTrips), 4.75*float64(tables))
			b.report("  its peak memory, MiB", took.mebibytes, functionMebibytes)
			b.report("  its processor time, s", took.processorSeconds, 0)
			b.report("  the server's, s", took.serverSeconds, 0)
			if fewer[step.name] > 0 {
				b.report("  its time / that of a tenth of the tables", took.seconds/fewer[step.name], tenfold)
			}
			fewer[step.name] = took.seconds
		}
		if err := m.remove(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) warehouseWideRows(ctx context.Context) error {
	var fewer float64
	for _, count := range []int{*rows * 6 / 10_000, *rows * 6 / 1000} {
		fmt.Printf("\nA warehouse of %d rows of 100 kB\n", count)
		m, err := b.newMirror(ctx, fmt.Sprintf("CREATE TABLE docs (id int PRIMARY KEY, body text); INSERT INTO docs SELECT g, repeat(md5(g::text), 3125) FROM generate_series(1, %d) g", count))
		if err != nil {
			return err
		}
		applied, err := m.run(ctx, "apply", "--once")
		if err != nil {
			return err
		}
		repaired, err := m.repair(ctx, m.mart, "UPDATE docs SET body = body || 'x'", count)
		if err = errors.Join(err, m.remove(ctx)); err != nil {
			return err
		}
		b.report("apply's peak memory, MiB", applied.mebibytes, functionMebibytes)
		b.report("verify --repair of all, s", repaired.seconds, 0)
		b.report("  its peak memory, MiB", repaired.mebibytes, functionMebibytes)
		if fewer > 0 {
			b.report("  its time / that of a tenth of the rows", repaired.seconds/fewer, tenfold)
		}
		fewer = repaired.seconds
	}
	return nil
}

// warehouseValue counts a value's size as the database sends it, which for bytes is two digits each.
func (b *bench) warehouseValue(ctx context.Context) error {
	const mebibytes = 120
	for _, c := range []struct{ about, column, value string }{
		{"text with escapes", "text", fmt.Sprintf(`repeat(repeat('x', 63) || E'\n', %d)`, mebibytes<<20/64)},
		{"bytes", "bytea", fmt.Sprintf(`decode(repeat('00ff5c78', %d), 'hex')`, mebibytes<<20/8)},
	} {
		fmt.Printf("\nA warehouse with %d MiB of %s in one value\n", mebibytes, c.about)
		m, err := b.newMirror(ctx, fmt.Sprintf("CREATE TABLE docs (id int PRIMARY KEY, body %s); INSERT INTO docs VALUES (1, %s)", c.column, c.value))
		if err != nil {
			return err
		}
		applied, err := m.run(ctx, "apply", "--once")
		if err != nil {
			return err
		}
		verified, err := m.run(ctx, "verify", "--wait", "0s")
		if err != nil {
			return err
		}
		repaired, err := m.repair(ctx, m.mart, "UPDATE docs SET body = body || 'x'", 1)
		if err = errors.Join(err, m.remove(ctx)); err != nil {
			return err
		}
		b.report("apply's peak memory / the value", applied.mebibytes/mebibytes, 3)
		b.report("verify's", verified.mebibytes/mebibytes, 3)
		b.report("that of verify --repair", repaired.mebibytes/mebibytes, 3)
	}
	return nil
}
