package warehouse

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/retry"
)

// sourceTable reads a table as a snapshot does, so that its rows pass the same filters, masks
// and conversions as its events. It is the stream and the store of that snapshot.
type sourceTable struct {
	*Verifier
	job       snapshot.Job
	publisher *poller.Publisher
	// chunks are the ranges of the last whole reading.
	chunks []state.Range

	mu      sync.Mutex
	items   map[string]poller.Item
	decoder decoder
	memory  arena
	layout  *layout
	visit   func(values [][]byte)
}

func newSourceTable(v *Verifier, checkpoint state.Checkpoint, table state.Table, warn func(string)) *sourceTable {
	s := &sourceTable{Verifier: v, items: map[string]poller.Item{}}
	s.decoder = decoder{settings: v.Settings, engine: v.Engine, store: s, layouts: map[string]*layout{}}
	s.job = snapshot.Job{
		Opening: snapshot.Opening{Position: checkpoint.Position}, Checkpoint: checkpoint, Table: table,
		Output: &poller.Output{SaveShape: poller.ShapeSaver(s, v.Settings.Name), Warn: warn},
	}
	return s
}

// with opens the table, on a connection that lasts for one reading.
func (s *sourceTable) with(ctx context.Context, use func(snapshot.Table) error) error {
	s.publisher = poller.NewPublisher(s, func(context.Context) error { return nil })
	s.job.Output.Sink = s.publisher
	table, err := s.Source.Open(ctx, s.job)
	if err == nil {
		err = use(table)
		table.Close()
	}
	if err = cmp.Or(err, s.publisher.Stop(ctx)); err != nil {
		return fmt.Errorf("reading %s: %w", s.job.Table, err)
	}
	return nil
}

// chunk reads about limit rows from the start of a range, no faster than a snapshot may.
func (s *sourceTable) chunk(ctx context.Context, table snapshot.Table, r state.Range, limit int, visit func(values [][]byte)) (reached []string, err error) {
	began, before, rate := time.Now(), s.publisher.Published(), s.Settings.SnapshotRowsPerSecond
	s.visit = visit
	if reached, err = table.Read(ctx, r, limit, func([][]byte) {}); err == nil {
		err = s.publisher.Flush(ctx)
	}
	if err == nil && rate > 0 {
		err = retry.Sleep(ctx, time.Duration(s.publisher.Published()-before)*time.Second/time.Duration(rate)-time.Since(began))
	}
	return reached, err
}

// probe learns the table's layout from its first row. An empty table has none.
func (s *sourceTable) probe(ctx context.Context) error {
	return s.with(ctx, func(table snapshot.Table) error {
		r, err := table.Extent(ctx)
		for limit := 1; err == nil && r != nil; limit = min(8*limit, s.Settings.ChunkRows) {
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
			if r.After, err = s.chunk(ctx, table, read, s.Settings.ChunkRows, func(values [][]byte) { visit(number, values) }); r.After == nil {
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
			for r := s.chunks[number]; ; {
				if r.After, err = s.chunk(ctx, table, r, s.Settings.ChunkRows, func(values [][]byte) { visit(number, values) }); err != nil {
					return err
				} else if r.After == nil {
					break
				}
			}
		}
		return nil
	})
}

func (s *sourceTable) Destination(context.Context, string) (poller.Destination, error) {
	return poller.Destination{Name: "verify", Lanes: 1, MaxBatchBytes: 1 << 20, MaxBatchMessages: 4096}, nil
}

func (s *sourceTable) Send(ctx context.Context, batch poller.Batch) error {
	for _, message := range batch.Messages {
		c, err := s.decoder.decode(ctx, &events.Record{Value: message.Value}, &s.memory)
		if err != nil {
			return fmt.Errorf("a row cannot be compared: %w", err)
		}
		if s.layout = cmp.Or(s.layout, c.layout); c.layout != s.layout {
			return errors.New("its columns changed meanwhile: verify it again")
		}
		s.visit(c.values)
	}
	return nil
}

func (s *sourceTable) Get(_ context.Context, key string) (poller.Item, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if item, ok := s.items[key]; ok {
		return item, nil
	}
	return poller.Item{}, poller.ErrNotFound
}

func (s *sourceTable) Put(_ context.Context, key string, value []byte, _ string) (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.items[key] = poller.Item{Value: value, Version: key}
	return key, nil
}

func (s *sourceTable) Delete(context.Context, string, string) error { return errors.ErrUnsupported }

func (s *sourceTable) Close() error { return nil }
