package envelope

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/rowferry/rowferry/poller"
)

// overflow answers the refusal of the message in hand. If it was too large, its value is
// stored, and a pointer is published in its place.
func (e *Encoder) overflow(ctx context.Context, ev *event, refusal error) error {
	if !errors.As(refusal, new(*poller.TooLargeError)) {
		return refusal
	}
	key := ev.key
	if key == nil {
		key = null
	}
	if e.out.Overflow == nil {
		return ev.failed(fmt.Errorf("key %s: %w. Set ROWFERRY_OVERFLOW to publish a pointer to it instead, or leave out or truncate the large column", key, refusal))
	}
	body := e.message.Value
	sum := sha256.Sum256(body)
	digest := hex.EncodeToString(sum[:])
	url, err := e.out.Overflow.Put(ctx, e.settings.Name+"/"+digest+".json", body)
	if err != nil {
		return fmt.Errorf("table %s, at position %s: storing the event with key %s, which is too large for the stream: %w", ev.table.Name, ev.position, key, err)
	}
	pointer := e.source.append(fmt.Appendf(nil, `{"op":"%c","source":`, ev.op), ev)
	e.message.Value = fmt.Appendf(pointer, `,"key":%s,"overflow":{"url":%s,"bytes":%d,"sha256":"%s"}}`, key, quote(url), len(body), digest)
	if err = e.out.Sink.Publish(ctx, &e.message); errors.As(err, new(*poller.TooLargeError)) {
		return ev.failed(err)
	}
	return err
}
