package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
)

// sourceTable reads a table as a snapshot does, so that its rows pass the same filters, masks
// and conversions as its events. It is that snapshot's poller.Sink.
type sourceTable struct {
	source snapshot.Source
	job    snapshot.Job
	// limit is the rows of one query, and pause follows it.
	limit int
	pause func(ctx context.Context, rows int64) error
	// chunks are the ranges of the last whole reading.
	chunks []state.Range

	decoder *merge.Decoder
	memory  merge.Arena
	layout  *merge.Layout
	visit   func(values [][]byte)
	rows    int64
}

func newSourceTable(v *Verifier, checkpoint state.Checkpoint, table state.Table, warn func(string)) *sourceTable {
	s := &sourceTable{source: v.Source, decoder: merge.NewDecoder(v.Settings, v.Engine, v.Store, nil)}
	s.limit, s.pause = snapshot.RowLimiter(v.Settings.ChunkRows, v.Settings.SnapshotRowsPerSecond)
	s.job = snapshot.Job{
		Opening: snapshot.Opening{Position: checkpoint.Position}, Checkpoint: checkpoint, Table: table,
		Output: &poller.Output{Sink: s, SaveShape: s.decoder.AddShape, Warn: warn},
	}
	return s
}

// with opens the table, on a connection that lasts for one reading.
func (s *sourceTable) with(ctx context.Context, use func(snapshot.Table) error) error {
	table, err := s.source.Open(ctx, s.job)
	if err == nil {
		err = use(table)
		table.Close()
	}
	if err != nil {
		return fmt.Errorf("reading %s: %w", s.job.Table, err)
	}
	return nil
}

// chunk reads about limit rows from the start of a range, no faster than a snapshot may.
func (s *sourceTable) chunk(ctx context.Context, table snapshot.Table, r state.Range, limit int, visit func(values [][]byte)) (reached []string, err error) {
	s.visit, s.rows = visit, 0
	if reached, err = table.Read(ctx, r, limit, func([][]byte) {}); err != nil {
		return nil, err
	}
	return reached, s.pause(ctx, s.rows)
}

// probe learns the table's layout from its first row. An empty table has none.
func (s *sourceTable) probe(ctx context.Context) error {
	return s.with(ctx, func(table snapshot.Table) error {
		r, err := table.Extent(ctx)
		for limit := 1; err == nil && r != nil; limit = min(8*limit, s.limit) {
			if r.After, err = s.chunk(ctx, table, *r, limit, func([][]byte) {}); r.After == nil || s.layout != nil {
				break
			}
		}
		return err
	})
}

// scan visits every row with the number of its chunk. Its values are valid during the visit.
func (s *sourceTable) scan(ctx context.Context, visit func(chunk int, values [][]byte)) error {
	s.chunks = nil
	return s.with(ctx, func(table snapshot.Table) error {
		r, err := table.Extent(ctx)
		for err == nil && r != nil {
			number, read := len(s.chunks), *r
			if r.After, err = s.chunk(ctx, table, read, s.limit, func(values [][]byte) { visit(number, values) }); r.After == nil {
				r = nil
			} else {
				read.Through = r.After
			}
			s.chunks = append(s.chunks, read)
		}
		return err
	})
}

// rescan reads some chunks of the last scan again.
func (s *sourceTable) rescan(ctx context.Context, numbers []int, visit func(chunk int, values [][]byte)) error {
	return s.with(ctx, func(table snapshot.Table) (err error) {
		for _, number := range numbers {
			for r, more := s.chunks[number], true; more && err == nil; more = r.After != nil {
				r.After, err = s.chunk(ctx, table, r, s.limit, func(values [][]byte) { visit(number, values) })
			}
		}
		return err
	})
}

// Publish visits a row at once, so Flush and SendAfter have nothing to wait for.
func (s *sourceTable) Publish(ctx context.Context, message *poller.Message) error {
	c, err := s.decoder.Decode(ctx, &events.Record{Value: message.Value}, &s.memory)
	if err != nil {
		return fmt.Errorf("a row cannot be compared: %w", err)
	}
	if s.layout = cmp.Or(s.layout, c.Layout); c.Layout != s.layout {
		return errors.New("its columns changed meanwhile: verify it again")
	}
	s.rows++
	s.visit(c.Values)
	return nil
}

func (s *sourceTable) Flush(context.Context) error { return nil }

func (s *sourceTable) SendAfter(ctx context.Context, prerequisite func(context.Context) error) error {
	return prerequisite(ctx)
}
