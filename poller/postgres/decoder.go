package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/poller/internal/values"
)

// decoder turns pgoutput's messages into events, in two stages. accept numbers each change
// and finds its table; apply publishes it. Between them, messages may be queued in order,
// while large values are read again.
type decoder struct {
	*reader
	relations relations
	queued    queuedMessages
	message   message

	// The transaction that accept has reached.
	accepted struct {
		commit pg.LSN
		xid    uint32
		index  uint64
		// behind says that all of it was published before.
		behind bool
	}
	// The transaction that apply has reached.
	applied struct {
		commit         pg.LSN
		sequencePrefix int
	}
	change envelope.Change
	// described holds the IDs in the last two Relation messages since a change.
	described [2]string
}

// step is a message and what accept found out about it.
type step struct {
	lsn      pg.LSN
	index    uint64
	relation *relation
}

func newDecoder(r *reader) *decoder {
	d := &decoder{reader: r, relations: relations{reader: r, known: map[uint32]*relation{}}}
	d.message.charset, d.queued.message.charset = r.main.Charset, r.main.Charset
	d.change.Details = make([][]byte, pg.DetailCount)
	return d
}

// accept keeps no reference to data.
func (d *decoder) accept(ctx context.Context, at pg.LSN, data []byte) error {
	if len(data) == 0 {
		return nil // Postgres 13 sends this for an origin whose name it cannot find.
	}
	t := &d.accepted
	if data[0] == insertMessage || data[0] == updateMessage || data[0] == deleteMessage {
		// Counting comes before any filter, so that a position does not depend on the settings.
		if t.index++; d.described[1] != "" {
			if !t.behind {
				d.notePartitionWritten()
			}
			d.described = [2]string{}
		}
		if t.behind || d.published(t.index) && !d.settings.ProvideTransactionMetadata {
			return nil
		}
	}
	m := &d.message
	if err := m.parse(data); err != nil {
		return fmt.Errorf("at %s: %w", at, err)
	}
	switch m.kind {
	case typeMessage:
		return nil
	case relationMessage:
		return d.acceptRelation(ctx, data)
	case truncateMessage:
		return d.acceptTruncate(ctx, at)
	case beginMessage:
		t.commit, t.xid, t.index, t.behind = m.lsn, m.xid, 0, m.lsn < d.position.lsn
		if d.stream != nil {
			d.stream.recent = append(d.stream.recent, t.xid)
		} else if slices.Contains(d.status.Running, t.xid) && !slices.Contains(d.Unseen, t.xid) {
			d.Unseen = append(d.Unseen, t.xid)
			d.describe()
		}
	}
	if t.behind {
		return nil
	}
	next := step{lsn: at, index: t.index}
	var missing []int
	if len(m.relations) > 0 {
		var err error
		if next.relation, err = d.relations.resolve(ctx, m.relations[0]); next.relation == nil || err != nil {
			return err
		}
		if err := next.relation.complete(m); err != nil {
			return fmt.Errorf("table %s, at %s: %w", next.relation.Name, at, err)
		}
		// An insert can lack a value too: a publication's row filter makes one of an update.
		if !d.published(t.index) {
			missing = next.relation.missing(m.new)
		}
	}
	if missing == nil && len(d.queued.steps) == 0 {
		return d.apply(ctx, next, m)
	}
	return d.enqueue(ctx, next, data, missing)
}

// published reports whether an earlier run published this change of the accepted transaction.
func (d *decoder) published(index uint64) bool {
	return logPosition{lsn: d.accepted.commit, step: changeStep(index) | 1}.before(d.start)
}

func (d *decoder) acceptRelation(ctx context.Context, data []byte) error {
	id, described := d.message.relations[0], d.message.layout
	d.described = [2]string{d.described[1], strconv.FormatUint(uint64(id), 10)}
	if previous := d.relations.known[id]; previous != nil {
		if previous.message == string(data) {
			return nil
		}
		// The same row may get another key from here on, and so another place in the stream.
		if err := d.finish(ctx); err != nil {
			return err
		}
		if err := d.out.Sink.Flush(ctx); err != nil {
			return err
		}
	}
	d.relations.known[id] = &relation{id: strconv.FormatUint(uint64(id), 10), Layout: described, message: string(data)}
	if d.stream != nil && d.accepted.commit >= d.status.Flushed {
		return d.checkRelation(ctx, d.relations.known[id], d.accepted.xid)
	}
	return nil
}

// acceptTruncate gives each of the tables a change of its own.
func (d *decoder) acceptTruncate(ctx context.Context, at pg.LSN) error {
	ids := slices.Clone(d.message.relations)
	d.described = [2]string{}
	if err := d.finish(ctx); err != nil || d.accepted.behind {
		return err
	}
	seen := map[string]bool{}
	for _, id := range ids {
		d.accepted.index++
		table, err := d.relations.resolve(ctx, id)
		if err == nil && table != nil && !seen[table.id] {
			if seen[table.id] = true; table == d.relations.known[id] || d.truncatesTable(table, ids) {
				d.truncated[table.id] = d.accepted.xid
				err = d.apply(ctx, step{at, d.accepted.index, table}, &message{kind: truncateMessage})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

var operations = [256]byte{insertMessage: envelope.Create, updateMessage: envelope.Update, deleteMessage: envelope.Delete, truncateMessage: envelope.Truncate}

func (d *decoder) apply(ctx context.Context, s step, m *message) error {
	c := &d.change
	switch m.kind {
	case beginMessage:
		d.begin(s.lsn, m)
		return nil
	case originMessage:
		c.Details[pg.DetailOrigin] = values.AppendString(nil, m.origin)
		c.Details[pg.DetailOriginLSN] = strconv.AppendUint(nil, uint64(m.lsn), 10)
		return nil
	case commitMessage:
		if d.settings.ProvideTransactionMetadata {
			d.locate(s.lsn, endIndex)
			if err := d.encoder.End(ctx, c.TransactionID, c.Position); err != nil {
				return err
			}
		}
		d.position = logPosition{d.position.epoch, m.lsn, 0}
		return nil
	}
	if err := d.raiseHighWater(ctx, d.applied.commit); err != nil {
		return err
	}
	d.locate(s.lsn, s.index)
	c.Op, c.Before, c.After, c.PartialBefore = operations[m.kind], m.old, m.new, m.keyOnly || s.relation.partialOldRows
	if s.relation.Current.Deferrable() {
		if err := d.followKeys(ctx, s.relation); err != nil {
			return err
		}
	}
	if err := s.relation.admitNulls(ctx, c, d.reader); err != nil {
		return err
	}
	if err := d.encoder.Publish(ctx, s.relation.table, c); err != nil {
		return err
	}
	if next := (logPosition{d.position.epoch, d.applied.commit, changeStep(s.index + 1)}); d.position.before(next) {
		d.position = next
	}
	return nil
}

func (d *decoder) begin(at pg.LSN, m *message) {
	c := &d.change
	d.applied.commit = m.lsn
	d.encoder.SetTime(m.time)
	c.Details[pg.DetailXID] = strconv.AppendUint(c.Details[pg.DetailXID][:0], uint64(m.xid), 10)
	c.Details[pg.DetailOrigin], c.Details[pg.DetailOriginLSN] = nil, nil
	// Debezium puts the end of the previous commit first. The reader's position is that, or an idle place after it.
	c.Sequence = append(strconv.AppendUint(append(c.Sequence[:0], `"[\"`...), uint64(d.position.lsn), 10), `\",\"`...)
	d.applied.sequencePrefix = len(c.Sequence)
	if d.settings.ProvideTransactionMetadata {
		d.locate(at, beginIndex)
		d.encoder.Begin(c.TransactionID, c.Position)
	}
}

// locate fills in the fields of the change that depend on its place.
func (d *decoder) locate(at pg.LSN, index uint64) {
	c := &d.change
	c.Position = logPosition{d.position.epoch, d.applied.commit, changeStep(index)}.append(c.Position[:0])
	digits := strconv.AppendUint(c.Details[pg.DetailLSN][:0], uint64(at), 10)
	c.Details[pg.DetailLSN] = digits
	c.Sequence = append(append(c.Sequence[:d.applied.sequencePrefix], digits...), `\"]"`...)
	if d.settings.ProvideTransactionMetadata {
		c.TransactionID = append(append(append(c.TransactionID[:0], c.Details[pg.DetailXID]...), ':'), digits...)
	}
}
