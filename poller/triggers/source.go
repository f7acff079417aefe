// Package triggers captures changes where the database's own log cannot be read. Triggers
// write each change to a table, which is read as a queue.
//
// A change's id is drawn while its row is locked, so ids order the changes of one row. They
// do not order commits: a transaction may commit late with an early id. So a read seals the
// ids that are visible as a numbered batch, and a change's position is its batch and its id.
// A batch is stored in the database before anything of it is published, and never changes.
// Its rows are deleted, together with it, only behind a saved checkpoint.
package triggers

import (
	"context"
	"fmt"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

// Source is one pipeline's triggers and log. It is a poller.Source and a snapshot.Source.
type Source struct {
	settings   *settings.Settings
	db         engine
	newEncoder func(s *settings.Settings, database string, out *poller.Output, from string) *envelope.Encoder
	reader     *reader // set by Start
	attempt    attempt
}

// engine is a kind of database.
type engine interface {
	queue
	decoder
	installer
	// watch is Watch of a poller.Watcher, but sets no barrier.
	watch(ctx context.Context, c *checkpoint, known poller.Watched) (poller.Watched, error)
	// floor returns once the server that snapshots read has all that is committed now.
	floor(ctx context.Context, c *checkpoint) (string, error)
	checkSnapshot(ctx context.Context, c *checkpoint, tables []state.Table, where string) error
	snapshotReader(c *checkpoint, job snapshot.Job) (snapshot.Reader, error)
	// scratch prepares the measuring of a table's write cost.
	scratch(ctx context.Context, table *capture.Listed, rows int) (*scratch, error)
	close()
}

// decoder knows the captured tables' columns.
type decoder interface {
	// describe reads the tables' definitions, checks the column rules, and notes in c what must be remembered of them.
	describe(ctx context.Context, c *checkpoint, encoder *envelope.Encoder) (changed bool, err error)
	// split fills in a change's rows and details. It returns a name for the columns that they
	// have, and an *unreadableError if the entry does not hold the change.
	split(e *entry, change *envelope.Change) (layout []byte, err error)
	// define describes the rows that split last made.
	define(ctx context.Context, c *checkpoint, table state.Table, encoder *envelope.Encoder) (envelope.Definition, error)
}

// logName starts the names of a pipeline's objects. It has only lower-case letters, digits and
// underscores, and no digit comes first, so it needs no quotes.
func logName(s *settings.Settings) string {
	const longest = 32
	name := s.SlotName
	if len(name) > longest || name[0] <= '9' {
		name = fmt.Sprintf("_%.*s_%s", longest-10, name, capture.ShortHash(name))
	}
	return name + "_capture"
}

// Start implements poller.Source.
func (s *Source) Start(out *poller.Output, checkpoints poller.Checkpointer, from state.Checkpoint) error {
	c, err := parseCheckpoint(from)
	if err == nil {
		s.reader = &reader{Source: s, checkpoint: c, out: out, checkpoints: checkpoints, start: from.Position}
	}
	return err
}

// Read implements poller.Source.
func (s *Source) Read(ctx context.Context) (bool, error) { return s.reader.read(ctx) }

// NeedSetup implements poller.Follower.
func (s *Source) NeedSetup() []settings.TableName { return s.reader.needSetup }

// Heartbeat implements poller.Source.
func (s *Source) Heartbeat(ctx context.Context) error {
	return s.reader.encoder.Heartbeat(ctx, s.reader.position.append(nil))
}

// Release implements poller.Source.
func (s *Source) Release(ctx context.Context, saved string) error {
	return s.reader.release(ctx, saved)
}

// Close implements poller.Source.
func (s *Source) Close(context.Context) {
	s.reader, s.attempt = nil, attempt{}
	s.db.close()
}

// Pause implements snapshot.Source. What is published was visible before, so only a replica is waited for.
// A transaction that commits later gets a later batch, however early its ids are.
func (s *Source) Pause(ctx context.Context, window uint64, _ bool) (snapshot.Opening, error) {
	at := s.reader.position
	if at.inBatch {
		return snapshot.Opening{}, &snapshot.NotYetError{}
	}
	at.step = window
	floor, err := s.db.floor(ctx, s.reader.checkpoint)
	return snapshot.Opening{Position: at.String(), Floor: floor}, err
}

// CheckSnapshot implements snapshot.Source.
func (s *Source) CheckSnapshot(ctx context.Context, saved state.Checkpoint, tables []state.Table, where string) error {
	c, log, err := s.load(ctx, saved)
	if err != nil {
		return err
	}
	c.Server = log.Identity // No poll may have run since a failover.
	return s.db.checkSnapshot(ctx, c, tables, where)
}

// NewReader implements snapshot.Source.
func (s *Source) NewReader(job snapshot.Job) (snapshot.Reader, error) {
	c, err := parseCheckpoint(job.Checkpoint)
	if err != nil {
		return nil, err
	}
	return s.db.snapshotReader(c, job)
}
