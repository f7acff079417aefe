package invocation

import (
	"bytes"
	"context"
	"encoding/json"
	"io"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/shared/settings"
)

// Tail writes the stream's records as lines of the file stream.
func (in *Invocation) Tail(ctx context.Context, follow bool, out io.Writer) error {
	if err := in.checkIfKnown(ctx); err != nil {
		return err
	}
	lines := json.NewEncoder(out)
	lines.SetEscapeHTML(false)
	return in.withReader(ctx, func(reader feed.Reader) error {
		return feed.Tail(ctx, reader, follow, func(record events.Record) error {
			if len(bytes.TrimSpace(record.Value)) == 0 {
				record.Value = nil
			} else if !json.Valid(record.Value) {
				record.Value, _ = json.Marshal(string(record.Value)) // Another producer's message is shown as text.
			}
			if record.Topic == "" {
				record.Topic = topicOf(record.Value, in.Settings)
			}
			return lines.Encode(record)
		})
	})
}

func (in *Invocation) withReader(ctx context.Context, use func(feed.Reader) error) error {
	stream, err := in.openStream(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = stream.Close() }()
	reader, readable := stream.(feed.Reader)
	if !readable {
		return settings.Errorf("a stream that starts with %s:// can only be written to: read its events where they arrive", in.Settings.Stream.Scheme)
	}
	return use(reader)
}

// topicOf is for a stream that does not carry the topic.
func topicOf(value []byte, s *settings.Settings) string {
	event, err := events.Decode(value)
	if err != nil {
		return ""
	}
	if event.Source.Connector == "sqlserver" {
		return s.Topic(event.Source.Name, event.Source.Database, event.Source.Schema, event.Source.Table)
	}
	return s.Topic(event.Source.Name, event.Source.Schema, event.Source.Table)
}
