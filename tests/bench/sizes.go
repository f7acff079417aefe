package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/rowferry/rowferry/tests/internal/rig"
)

// sizes are the inputs that once took disk, memory or time out of proportion.
func (b *bench) sizes(ctx context.Context) error {
	for _, c := range []struct {
		name string
		run  func(context.Context) error
	}{{"sizes/calls", b.temporaryFiles}, {"sizes/value", b.largeValues}, {"sizes/files", b.largeFiles}} {
		if strings.HasPrefix(c.name, *only) {
			if err := c.run(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

var temporaryFile = regexp.MustCompile(`temporary file: .* size (\d+)`)

func (b *bench) temporaryFiles(ctx context.Context) error {
	count := *rows / 4
	fmt.Printf("\nsizes/calls: %d rows of 1 kB, in transactions of 50\n", count)
	db, err := b.Server.CreateDatabase(ctx)
	if err != nil {
		return err
	}
	if _, err := db.Pool.Exec(ctx, "CREATE TABLE documents (id int PRIMARY KEY, body text); ALTER DATABASE "+db.Name+" SET log_temp_files = 0"); err != nil {
		return err
	}
	limits, pipelines := []string{"-1", "64MB"}, make([]*trial, 2)
	for i := range limits {
		if pipelines[i], err = b.newPipeline(ctx, db, fmt.Sprint("calls_", i)); err != nil {
			return err
		}
	}
	if _, err := db.Pool.Exec(ctx, fmt.Sprintf(`DO $$ BEGIN FOR low IN 1..%d BY 50 LOOP
		INSERT INTO documents SELECT g, repeat(md5(g::text), 32) FROM generate_series(low, low + 49) g; COMMIT; END LOOP; END $$`, count)); err != nil {
		return err
	}
	for i, p := range pipelines {
		if _, err := db.Pool.Exec(ctx, fmt.Sprintf("ALTER DATABASE %s SET temp_file_limit = '%s'", db.Name, limits[i])); err != nil {
			return err
		}
		logged := len(b.Server.Log())
		if m, err := p.run(ctx, "poll"); err != nil || m.Events < int64(count) {
			return errors.Join(err, fmt.Errorf("the poll published %d of %d rows", m.Events, count))
		}
		largest := 0
		for _, match := range temporaryFile.FindAllStringSubmatch(b.Server.Log()[logged:], -1) {
			size, _ := strconv.Atoi(match[1])
			largest = max(largest, size)
		}
		b.report("largest file, MiB, with temp_file_limit="+limits[i], float64(largest)/(1<<20), 64)
		if err := p.remove(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b *bench) largeValues(ctx context.Context) error {
	size := *rows * 60
	fmt.Printf("\nsizes/value: peak memory above an idle run's, against one value of %d MB\n", size/1e6)
	for _, c := range []struct{ name, value string }{
		{"text", fmt.Sprintf("repeat('x', %d)", size)},
		{"json", fmt.Sprintf(`('[' || repeat('{"name": "value"}, ', %d) || '1]')::json`, size/19)},
		{"bytea", fmt.Sprintf("repeat('x', %d)::bytea", size)},
	} {
		db, err := b.Server.CreateDatabase(ctx)
		if err != nil {
			return err
		}
		if _, err := db.Pool.Exec(ctx, "CREATE TABLE documents (id int PRIMARY KEY, n int, body "+c.name+")"); err != nil {
			return err
		}
		p, err := b.newPipeline(ctx, db, "value", "SNAPSHOT_WINDOW=20s")
		if err != nil {
			return err
		}
		idle := 0.0
		for _, step := range []struct{ name, sql, command string }{
			{"", "SELECT", "poll"},
			{"an insert", "INSERT INTO documents VALUES (1, 1, " + c.value + ")", "poll"},
			{"an update that reads it again", "UPDATE documents SET n = 2", "poll"},
			{"a snapshot", "SELECT", "snapshot public.documents"},
		} {
			if _, err := db.Pool.Exec(ctx, step.sql); err != nil {
				return err
			}
			m, err := p.measure(ctx, strings.Fields(step.command)...)
			if err != nil {
				return err
			}
			if idle == 0 {
				idle = m.mebibytes
			} else if m.Events != 1 {
				return fmt.Errorf("%s of %s gave %d events", step.name, c.name, m.Events)
			} else {
				b.report(c.name+", "+step.name, (m.mebibytes-idle)*(1<<20)/float64(size), 3)
			}
		}
		if err := p.remove(ctx); err != nil {
			return err
		}
	}
	return nil
}

// largeFiles go by processor time, start included. Quadratic parsing would give a hundred.
func (b *bench) largeFiles(ctx context.Context) error {
	fmt.Printf("\nsizes/files: time for 1 MB against that for 100 kB (median of %d)\n", *repeats)
	const connector = "connector.class=io.debezium.connector.postgresql.PostgresConnector\ntopic.prefix=p\ndatabase.hostname=127.0.0.1\ndatabase.user=u\ndatabase.dbname=d\nplugin.name=pgoutput\n"
	for _, c := range []struct {
		name, start, piece, end string
		args                    []string
	}{
		{"an env file of continued lines", "OTHER=", "%06d\\\n", "\n", []string{"import-debezium", "empty.properties", "--env-file"}},
		{"a connector's list of tables", connector + "table.include.list=", "public.t%06d,", "public.t\n", []string{"import-debezium"}},
		{"a connector's unknown properties", connector, "other.%06d=1\n", "", []string{"import-debezium"}},
	} {
		var medians []float64
		for _, size := range []int{1e5, 1e6} {
			text := []byte(c.start)
			for n := 0; len(text) < size; n++ {
				text = fmt.Appendf(text, c.piece, n)
			}
			path := filepath.Join(b.Dir, "large.properties")
			if err := errors.Join(os.WriteFile(path, append(text, c.end...), 0o600), os.WriteFile(filepath.Join(b.Dir, "empty.properties"), []byte(connector), 0o600)); err != nil {
				return err
			}
			var seconds []float64
			for range *repeats {
				command := b.Command(ctx, nil, append(c.args, path)...)
				if _, err := rig.Output(command); err != nil {
					return err
				}
				seconds = append(seconds, (command.ProcessState.UserTime() + command.ProcessState.SystemTime()).Seconds())
			}
			medians = append(medians, median(seconds))
		}
		b.report(c.name, medians[1]/medians[0], 12)
	}
	return nil
}
