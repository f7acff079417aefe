package postgres

import (
	"context"
	"encoding/binary"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

// watchClient ends the decoding for a client that was killed. Only some systems can, and others refuse the setting.
const watchClient = `SELECT set_config('client_connection_check_interval', '250', true)
	WHERE current_setting('client_connection_check_interval', true) IS NOT NULL AND version() LIKE '%linux%'`

// call decodes up to end, or fewer transactions. The server builds the whole result before
// it sends a row, so both limits matter. It checks the count only between transactions.
type call struct {
	db                *pg.Session
	slot, publication string
	peek              bool
	from, end         pg.LSN
	limit             int
	// decoded, unless it is nil, is called once the server has decoded. The rows wait until it returns.
	decoded func() error

	rows, bytes int
	restart     pg.LSN
	took        time.Duration
}

func (c *call) run(ctx context.Context, d *decoder) error {
	function := "pg_logical_slot_get_binary_changes"
	if c.peek {
		function = "pg_logical_slot_peek_binary_changes"
	}
	changes := pg.Query(`SELECT lsn, data FROM `+function+`($1, $2, $3, 'proto_version', '1', 'publication_names', $4)`,
		c.slot, c.end.String(), strconv.Itoa(c.limit), pg.Identifier(c.publication))
	changes.Binary = true
	began := time.Now()
	defer func() { c.took += time.Since(began) }()
	// Decoding empties the session's caches, after which the function is quicker to plan than its view.
	return c.db.Run(ctx, func(index int, result *pgconn.ResultReader) error {
		more := result.NextRow()
		if index == 1 && c.decoded != nil {
			c.took = time.Since(began)
			if err := c.decoded(); err != nil {
				return err
			}
			began = time.Now()
		}
		for ; index == 1 && more; more = result.NextRow() {
			row := result.Values()
			c.rows, c.bytes = c.rows+1, c.bytes+len(row[1])+rowFraming
			if err := d.accept(ctx, pg.LSN(binary.BigEndian.Uint64(row[0])), row[1]); err != nil {
				return err
			}
		}
		if index == 2 && more && result.Values()[0] != nil {
			return c.restart.UnmarshalText(result.Values()[0])
		}
		return nil
	}, pg.Query(watchClient), changes, pg.Query(`SELECT restart_lsn FROM pg_get_replication_slots() WHERE slot_name = $1`, c.slot))
}

func (c *call) overflowed(err error) bool { return c.rows == 0 && pg.HasState(err, pg.OverFileLimit) }

// callOnce makes a call on the main connection.
func (r *reader) callOnce(ctx context.Context) error {
	rows, span := r.size.next()
	c := &call{db: &r.main, slot: r.copyName, publication: r.Publication, peek: r.peeking, from: r.position.lsn, end: min(r.end, r.position.lsn+span), limit: min(rows, r.checkpoints.Room())}
	if r.peeking {
		c.slot = r.Slot
	}
	err := r.whileBusy(ctx, func() error { return c.run(ctx, r.decoder) })
	if c.overflowed(err) {
		return r.avoidFileLimit(ctx, c, err)
	}
	return r.finishCall(ctx, c, err)
}

// avoidFileLimit streams what a call had no room for, since that may be one transaction. Failing that, it makes smaller calls.
func (r *reader) avoidFileLimit(ctx context.Context, c *call, refusal error) error {
	r.size.overflowed(c.limit)
	if r.dropCopy(ctx); r.mayStream() {
		if err := r.openBacklogStream(ctx); err != nil {
			return err
		}
	}
	switch {
	case r.backlog != nil:
		return r.callStreamed(ctx)
	case c.limit == 1:
		return fmt.Errorf("the next transaction after %s alone needs a larger temporary file than Postgres allows. Raise temp_file_limit for the user of ROWFERRY_SOURCE, "+
			"or let it make a replication connection, which needs no such file; nothing is lost meanwhile: %w", r.position.lsn, refusal)
	}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	return r.callOnce(ctx)
}

// finishCall takes in a call that has ended with err.
func (r *reader) finishCall(ctx context.Context, c *call, err error) error {
	defer func() { r.checkpoints.Watermark(r.position.append(nil)) }()
	if r.received += c.rows; err == nil {
		err = r.decoder.finish(ctx)
	}
	if err != nil {
		return r.explain(ctx, err)
	}
	// Moving on even when nothing came keeps a quiet pipeline from holding other tables' WAL.
	if c.rows < c.limit && c.end > r.position.lsn {
		r.position = logPosition{r.position.epoch, c.end, 0}
	}
	rereads := c.restart <= r.start.lsn
	r.gained = r.gained || !rereads
	r.size.adjust(c.took, c.rows, rereads)
	r.size.weigh(c.rows, c.bytes, max(r.position.lsn, c.from)-c.from)
	r.Swell, r.reread = r.size.unusualSwell(), max(r.position.lsn, c.restart)-c.restart
	return nil
}
