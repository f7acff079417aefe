package warehouse

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/jsonscan"
	"github.com/rowferry/rowferry/shared/settings"
)

// change is an event with its values converted.
type change struct {
	layout   *layout
	op       events.Op
	position string
	// committed is in microseconds.
	committed int64
	// values line up with the layout's fields. A delete's are the old key, or without one the old row.
	values      [][]byte
	unavailable []int
	// other is the old row of an update without a key, or the new key of a delete that is half of a key change.
	other [][]byte
	// key is set for a repair that has only the warehouse's key.
	key [][]byte

	shard, offset string
	// message is kept only if it may have to be parked.
	message []byte
}

// badError says why a message cannot be applied.
type badError struct{ error }

func badf(format string, args ...any) error { return badError{fmt.Errorf(format, args...)} }

// decoder turns messages into changes.
type decoder struct {
	settings *settings.Settings
	engine   Engine
	store    poller.Store
	overflow events.Opener
	layouts  map[string]*layout
	// neighbours are the other pipelines that share the stream.
	neighbours map[string]bool
}

// newDecoder takes a nil overflow if the pipeline has none.
func newDecoder(s *settings.Settings, engine Engine, store poller.Store, overflow events.Opener) *decoder {
	return &decoder{settings: s, engine: engine, store: store, overflow: overflow, layouts: map[string]*layout{}, neighbours: map[string]bool{}}
}

// envelope holds the members of one, as JSON.
type envelope struct {
	before, after, key, op, overflow      []byte
	name, position, shape, committedMicro []byte
}

func (e *envelope) scan(value []byte) bool {
	var source, payload []byte
	whole := jsonscan.Members(value, func(name, member []byte) {
		switch string(name) {
		case `"before"`:
			e.before = member
		case `"after"`:
			e.after = member
		case `"key"`:
			e.key = member
		case `"source"`:
			source = member
		case `"op"`:
			e.op, _ = jsonscan.String(member)
		case `"overflow"`:
			e.overflow = member
		case `"payload"`:
			payload = member
		}
	})
	if whole && source == nil && payload != nil {
		return e.scan(payload)
	}
	return whole && len(e.op) == 1 && jsonscan.Members(source, func(name, member []byte) {
		switch string(name) {
		case `"name"`:
			e.name, _ = jsonscan.String(member)
		case `"position"`:
			e.position, _ = jsonscan.String(member)
		case `"schema_version"`:
			e.shape, _ = jsonscan.String(member)
		case `"ts_us"`:
			e.committedMicro = member
		}
	})
}

// decode leaves the layout nil for a message that is sound, but no change of this pipeline's.
func (d *decoder) decode(ctx context.Context, record *events.Record, memory *arena) (c change, err error) {
	var e envelope
	if !e.scan(record.Value) {
		return c, classify(record.Value)
	}
	if !isPosition(e.position) || len(e.shape) == 0 {
		return c, badf("its event has no position or no shape, so rowferry did not write it")
	}
	if string(e.name) != d.settings.TopicPrefix {
		return c, d.checkNeighbour(ctx, string(e.name))
	}
	if !jsonscan.IsNull(e.overflow) {
		if e, err = d.follow(ctx, record.Value); err != nil {
			return c, err
		}
	}
	l, err := d.layout(ctx, e.shape)
	if err != nil {
		return c, err
	}
	c = change{layout: l, position: string(e.position)}
	c.committed, _ = strconv.ParseInt(string(e.committedMicro), 10, 64)
	if err := c.read(&e, record, memory); err != nil {
		return change{}, badError{fmt.Errorf("it is an event of %s, but %w", l.name, err)}
	}
	return c, nil
}

func (c *change) read(e *envelope, record *events.Record, memory *arena) (err error) {
	l := c.layout
	keyed := len(l.Key) > 0
	switch e.op[0] {
	case 't':
		c.op = events.OpTruncate
	case 'r':
		c.op = events.OpRead
		c.values, _, err = l.parse(e.after, wholeRow, memory)
	case 'c':
		how := wholeRow
		if c.op = events.OpCreate; c.endsKeyChange() {
			how = withPlaceholders
		}
		c.values, c.unavailable, err = l.parse(e.after, how, memory)
	case 'u':
		c.op = events.OpUpdate
		if c.values, c.unavailable, err = l.parse(e.after, withPlaceholders, memory); err == nil && !keyed {
			c.other, err = oldRow(l, e.before, memory)
		}
	case 'd':
		if c.op = events.OpDelete; !keyed {
			c.values, err = oldRow(l, e.before, memory)
			break
		}
		c.values, _, err = l.parse(e.before, keyOnly, memory)
		if newKey := record.Headers["__debezium.newkey"]; err == nil && newKey != "" {
			c.other, _, err = l.parse([]byte(newKey), keyOnly, memory)
		}
	default:
		err = errors.New("its op is none of c, u, d, r and t")
	}
	return err
}

// oldRow is all that identifies a row of a table without a key.
func oldRow(l *layout, before []byte, memory *arena) ([][]byte, error) {
	row, unavailable, err := l.parse(before, withPlaceholders, memory)
	if jsonscan.IsNull(before) || len(unavailable) > 0 {
		err = errors.New("it has neither a key nor the whole old row: give the table a primary key")
	}
	return row, err
}

// endsKeyChange reports whether this is the create whose delete is at the same position, but for a last 0.
func (c *change) endsKeyChange() bool {
	return c.op == events.OpCreate && c.position[len(c.position)-1] == '1'
}

func isPosition(text []byte) bool {
	const epochDigits = 12
	for _, c := range text {
		if c-'0' > 9 && c-'a' > 5 && c != '-' {
			return false
		}
	}
	return len(text) > epochDigits && text[epochDigits] == '-'
}

// classify returns nil for the messages that a pipeline publishes beside its changes.
func classify(value []byte) error {
	_, err := events.Decode(value)
	switch {
	case errors.Is(err, events.ErrTombstone), errors.Is(err, events.ErrHeartbeat), errors.Is(err, events.ErrTransactionMarker):
		return nil
	case err == nil:
		err = events.ErrNotChange
	}
	return badError{err}
}

// checkNeighbour lets an event be passed over only if it surely is another pipeline's.
func (d *decoder) checkNeighbour(ctx context.Context, name string) error {
	if d.neighbours[name] {
		return nil
	}
	foreign := badf("its source.name is neither ROWFERRY_TOPIC_PREFIX nor another pipeline in the state store: give apply the settings of the poller")
	if name == "" || name == d.settings.Name || len(name) > 100 {
		return foreign
	}
	_, err := d.store.Get(ctx, name)
	if errors.Is(err, poller.ErrNotFound) {
		return foreign
	}
	d.neighbours[name] = err == nil
	return err
}

func (d *decoder) follow(ctx context.Context, pointer []byte) (e envelope, err error) {
	event, err := events.Decode(pointer)
	if err != nil {
		return e, badError{err}
	}
	if d.overflow == nil {
		return e, settings.Errorf("the stream holds a pointer to a stored event: give apply the poller's ROWFERRY_OVERFLOW")
	}
	value, err := event.Overflow.Fetch(ctx, d.overflow)
	// Any other failure may pass, so the message is read again.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, events.ErrOverflowOutside) || errors.Is(err, events.ErrOverflowMismatch) {
		return e, badError{err}
	}
	if err == nil && (!e.scan(value) || !isPosition(e.position)) {
		err = badf("the value that it points to is no envelope")
	}
	return e, err
}

func (d *decoder) layout(ctx context.Context, fingerprint []byte) (*layout, error) {
	if l := d.layouts[string(fingerprint)]; l != nil {
		return l, nil
	}
	return d.load(ctx, string(fingerprint))
}

func (d *decoder) load(ctx context.Context, fingerprint string) (*layout, error) {
	const digits = 16
	unknown := badf("its shape is not in the state store: check ROWFERRY_NAME and ROWFERRY_STATE")
	if len(fingerprint) != digits || len(bytes.Trim([]byte(fingerprint), "0123456789abcdef")) > 0 {
		return nil, unknown
	}
	item, err := d.store.Get(ctx, events.ShapeKey(d.settings.Name, fingerprint))
	if errors.Is(err, poller.ErrNotFound) {
		return nil, unknown
	} else if err != nil {
		return nil, fmt.Errorf("reading a table's shape: %w", err)
	}
	err = d.addShape(ctx, fingerprint, item.Value)
	return d.layouts[fingerprint], err
}

// addShape makes a shape's JSON known, so that it is not looked up in the store.
func (d *decoder) addShape(_ context.Context, fingerprint string, text []byte) (err error) {
	var shape events.Shape
	if json.Unmarshal(text, &shape) != nil {
		return badf("its shape %s in the state store is damaged", fingerprint)
	}
	if d.layouts[fingerprint] == nil {
		d.layouts[fingerprint], err = newLayout(shape, d.settings, d.engine)
	}
	return err
}
