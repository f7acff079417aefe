package postgres

import (
	"bytes"
	"encoding/binary"
	"errors"
	"time"

	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/shared/settings"
)

// The messages of pgoutput's protocol version 1, which sends a transaction whole, after its commit.
const (
	beginMessage    = 'B'
	commitMessage   = 'C'
	originMessage   = 'O'
	relationMessage = 'R'
	typeMessage     = 'Y'
	insertMessage   = 'I'
	updateMessage   = 'U'
	deleteMessage   = 'D'
	truncateMessage = 'T'
)

var errMalformed = errors.New("the server sent a malformed pgoutput message")

// message is any of them, parsed. Its slices point into the message's bytes, or are
// reused by the next parse.
type message struct {
	kind byte
	// lsn is the start of the commit record for Begin, its end for Commit, and the origin's own for Origin.
	lsn    pg.LSN
	time   time.Time
	xid    uint32
	origin []byte

	// relations has one entry, except for Truncate.
	relations []uint32
	layout    pg.Layout
	// old is nil if there is no old tuple. keyOnly says that it has just the replica identity.
	old, new []envelope.Value
	keyOnly  bool

	oldBuffer, newBuffer []envelope.Value
	// charset is nil if the database is in UTF8.
	charset *pg.Charset
}

// postgresEpoch is 2000-01-01, in Unix microseconds.
const postgresEpoch = 946_684_800_000_000

func (m *message) parse(data []byte) error {
	in := input{rest: data}
	m.kind, m.old, m.new, m.relations = in.byte(), nil, nil, m.relations[:0]
	switch m.kind {
	case beginMessage:
		m.lsn, m.time, m.xid = pg.LSN(in.uint64()), time.UnixMicro(int64(in.uint64())+postgresEpoch), in.uint32()
	case commitMessage:
		in.take(1 + 8)
		m.lsn = pg.LSN(in.uint64())
		in.take(8)
	case originMessage:
		m.lsn, m.origin = pg.LSN(in.uint64()), in.string()
	case typeMessage:
		return nil
	case relationMessage:
		m.relations = append(m.relations, in.uint32())
		m.layout = in.layout()
	case insertMessage, updateMessage, deleteMessage:
		m.relations = append(m.relations, in.uint32())
		m.parseTuples(&in)
	case truncateMessage:
		count := in.uint32()
		for in.take(1); count > 0 && !in.bad; count-- {
			m.relations = append(m.relations, in.uint32())
		}
	default:
		return errMalformed
	}
	if in.bad || len(in.rest) > 0 {
		return errMalformed
	}
	if m.charset != nil {
		m.convert()
	}
	return nil
}

func (m *message) convert() {
	switch c := m.charset; m.kind {
	case originMessage:
		m.origin = c.Decode(m.origin)
	case relationMessage:
		l := &m.layout
		l.Name.Schema, l.Name.Name = c.DecodeString(l.Name.Schema), c.DecodeString(l.Name.Name)
		for i := range l.Columns {
			l.Columns[i].Name = c.DecodeString(l.Columns[i].Name)
		}
	default:
		for _, row := range [][]envelope.Value{m.old, m.new} {
			for i := range row {
				row[i].Text = c.Decode(row[i].Text)
			}
		}
	}
}

func (m *message) parseTuples(in *input) {
	tag := in.byte()
	if m.kind != insertMessage && (tag == 'K' || tag == 'O') {
		m.oldBuffer = in.tuple(m.oldBuffer)
		m.old, m.keyOnly = m.oldBuffer, tag == 'K'
		if m.kind == deleteMessage {
			return
		}
		tag = in.byte()
	}
	in.bad = in.bad || tag != 'N' || m.kind == deleteMessage
	m.newBuffer = in.tuple(m.newBuffer)
	m.new = m.newBuffer
}

// input reads a message. After a read past the end it is bad, and gives zeros.
type input struct {
	rest []byte
	bad  bool
}

var zeros [8]byte

func (in *input) take(n int) []byte {
	if n < 0 || n > len(in.rest) {
		in.rest, in.bad = nil, true
		return zeros[:]
	}
	taken := in.rest[:n:n]
	in.rest = in.rest[n:]
	return taken
}

func (in *input) byte() byte     { return in.take(1)[0] }
func (in *input) uint16() uint16 { return binary.BigEndian.Uint16(in.take(2)) }
func (in *input) uint32() uint32 { return binary.BigEndian.Uint32(in.take(4)) }
func (in *input) uint64() uint64 { return binary.BigEndian.Uint64(in.take(8)) }

func (in *input) string() []byte {
	text := in.take(bytes.IndexByte(in.rest, 0))
	in.take(1)
	return text
}

func (in *input) layout() pg.Layout {
	l := pg.Layout{Name: settings.TableName{Schema: string(in.string()), Name: string(in.string())}, Identity: in.byte()}
	for count := in.uint16(); count > 0 && !in.bad; count-- {
		l.Columns = append(l.Columns, pg.LayoutColumn{
			Identity: in.byte()&1 != 0, Name: string(in.string()),
			ColumnType: pg.ColumnType{TypeID: in.uint32(), Modifier: int32(in.uint32())},
		})
	}
	return l
}

// tuple never returns nil, which stands for no tuple.
func (in *input) tuple(values []envelope.Value) []envelope.Value {
	count := int(in.uint16())
	if values == nil || cap(values) < count {
		values = make([]envelope.Value, count)
	}
	// This loop runs for every value, and keeps its place in a register by not using take.
	values, rest := values[:count], in.rest
	for i := range values {
		switch v := &values[i]; {
		case len(rest) >= 5 && rest[0] == 't' && uint64(binary.BigEndian.Uint32(rest[1:])) <= uint64(len(rest)-5):
			end := 5 + int(binary.BigEndian.Uint32(rest[1:]))
			v.Kind, v.Text, rest = envelope.Present, rest[5:end:end], rest[end:]
		case len(rest) > 0 && rest[0] == 'n':
			v.Kind, v.Text, rest = envelope.Null, nil, rest[1:]
		case len(rest) > 0 && rest[0] == 'u':
			v.Kind, v.Text, rest = envelope.Unavailable, nil, rest[1:]
		default:
			in.rest, in.bad = nil, true
			return values[:i]
		}
	}
	in.rest = rest
	return values
}
