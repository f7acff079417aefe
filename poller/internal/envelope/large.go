package envelope

import (
	"context"
	"fmt"
	"runtime"

	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// largeRow is the size from which a row's copies matter more than the time to avoid them. No MAX_ROW_SIZE is below it.
const largeRow = 1_000_000

// isLarge runs for every event, so it looks at no rule.
func (ev *event) isLarge() bool {
	size := 0
	for i := range ev.before {
		size += len(ev.before[i].Text)
	}
	for i := range ev.after {
		size += len(ev.after[i].Text)
	}
	return size >= largeRow
}

// bufferFor returns room for a large event's value, in one piece that the sink may keep. It refuses a row above MAX_ROW_SIZE.
func (e *Encoder) bufferFor(ctx context.Context, ev *event) ([]byte, error) {
	// collectedRow is the size that is worth a round trip and a collection.
	const collectedRow, envelopeBytes = 16 << 20, 64 << 10
	size, encoded := 0, envelopeBytes
	for _, row := range [][]Value{ev.before, ev.after} {
		for i := 0; row != nil && i < len(ev.table.fields); i++ {
			f := &ev.table.fields[i]
			switch text := row[f.column].Text; {
			case f.ruled:
			case f.base64:
				size, encoded = size+len(text), encoded+len(f.label)+len(text)*2/3
			default:
				size, encoded = size+len(text), encoded+len(f.label)+values.StringSize(text)
			}
		}
	}
	if most := e.settings.MaxRowSize; most > 0 && settings.Size(size) > most {
		return nil, ev.failed(fmt.Errorf("the row has %s, and ROWFERRY_MAX_ROW_SIZE is %s. Raise that where three times the row fits in memory, or leave out or truncate the large column", settings.Size(size), most))
	}
	if size >= collectedRow {
		if err := e.out.Sink.Flush(ctx); err != nil {
			return nil, err
		}
		// The collector would let the last large row stay until the heap had grown by as much again.
		e.message.Value = nil
		runtime.GC()
	}
	return make([]byte, 0, encoded), nil
}
