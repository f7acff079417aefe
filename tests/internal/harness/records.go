package harness

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// Record is a message, and its value as a change. Event is empty if it is none.
type Record struct {
	events.Record
	Event events.Event
}

// Records returns all that the stream holds, in order of arrival.
func (p *Pipeline) Records() (records []Record) {
	p.T.Helper()
	for _, record := range p.records() {
		records = append(records, NewRecord(record))
	}
	return records
}

// ReadWith makes Records show what another stream has accepted.
func (p *Pipeline) ReadWith(arrived func() []events.Record) { p.records = arrived }

// NewRecord decodes a message.
func NewRecord(record events.Record) Record {
	event, _ := events.Decode(record.Value)
	return Record{record, event}
}

// fileRecords leaves out a last line that is still being written.
func (p *Pipeline) fileRecords() (records []events.Record) {
	text, err := os.ReadFile(p.StreamFile())
	if !errors.Is(err, fs.ErrNotExist) {
		testbed.Must(p.T, err)
	}
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		var record events.Record
		if err := json.Unmarshal(line, &record); err != nil {
			p.T.Fatalf("the stream has a line that is no record: %v\n%s", err, line)
		}
		records = append(records, record)
	}
	return records
}

func (p *Pipeline) kinesisRecords() (records []events.Record) {
	for _, record := range p.AWS.Kinesis.Accepted(p.Name) {
		records = append(records, events.Record{Key: []byte(record.PartitionKey), Value: record.Data})
	}
	return records
}

// Summary gives each record's operation, table and key, as in `c orders {"id":1}`, one a line.
func Summary(records []Record) string {
	var lines []string
	for _, r := range records {
		lines = append(lines, fmt.Sprintf("%s %s %s", r.Event.Op, r.Event.Source.Table, r.Key))
	}
	return strings.Join(lines, "\n")
}

// ByArrival is the table of a consumer that applies every event as it comes: rows by key.
func ByArrival(records []Record, table string) map[string]string {
	rows := map[string]string{}
	for _, r := range records {
		switch {
		case r.Event.Source.Table != table:
		case r.Event.Op == events.OpTruncate:
			clear(rows)
		case r.Event.Op == events.OpDelete:
			delete(rows, string(r.Key))
		default:
			rows[string(r.Key)] = string(r.Event.After)
		}
	}
	return rows
}

// ByPosition is the table of a consumer that keeps each row's highest position.
func ByPosition(records []Record, table string) map[string]string {
	newest := map[string]events.Event{}
	var truncated events.Position
	for _, r := range records {
		switch at := r.Event.Source.Position; {
		case r.Event.Source.Table != table:
		case r.Event.Op == events.OpTruncate:
			truncated = max(truncated, at)
		case at > newest[string(r.Key)].Source.Position:
			newest[string(r.Key)] = r.Event
		}
	}
	rows := map[string]string{}
	for key, event := range newest {
		if event.Op != events.OpDelete && event.Source.Position > truncated {
			rows[key] = string(event.After)
		}
	}
	return rows
}
