package events

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
)

// ErrOverflowMismatch says that a stored value does not have the size or the hash that its pointer states.
var ErrOverflowMismatch = errors.New("the stored value does not match its pointer")

// ErrOverflowOutside is an [Opener]'s refusal of a URL that is not in the pipeline's overflow location.
var ErrOverflowOutside = errors.New("it lies outside the overflow location")

// Overflow locates a value that was too large for its stream.
type Overflow struct {
	URL   string `json:"url"`
	Bytes int64  `json:"bytes"`
	// SHA256 is in hex.
	SHA256 string `json:"sha256"`
}

// Opener opens the URL of an [Overflow]. The URL comes from the stream, so an opener should refuse
// any that lies outside the pipeline's overflow location, with [ErrOverflowOutside]. Its error for a
// value that is not there matches [os.ErrNotExist]. After any other error, trying again may succeed.
type Opener func(ctx context.Context, url string) (io.ReadCloser, error)

// Follow returns the event that a pointer stands for. Any other event is returned as it is.
func (e Event) Follow(ctx context.Context, open Opener) (Event, error) {
	if e.Overflow == nil {
		return e, nil
	}
	value, err := e.Overflow.Fetch(ctx, open)
	if err != nil {
		return Event{}, err
	}
	whole, err := Decode(value)
	if err != nil || whole.Overflow != nil {
		// Never a tombstone's error or its like, which the caller would skip.
		return Event{}, notChange("the value at " + e.Overflow.URL + " is no envelope with rows")
	}
	return whole, nil
}

// Fetch returns the original value once its size and hash are verified.
// Use it in place of [Event.Follow] where that value is no envelope, as for a flattened table.
func (o Overflow) Fetch(ctx context.Context, open Opener) ([]byte, error) {
	if open == nil {
		return nil, fmt.Errorf("open overflow %s: no opener was given", o.URL)
	}
	body, err := open(ctx, o.URL)
	if err != nil {
		return nil, fmt.Errorf("open overflow %s: %w", o.URL, err)
	}
	defer func() { _ = body.Close() }()
	// One byte more is enough to expose a longer value.
	buffer := bytes.NewBuffer(make([]byte, 0, min(max(o.Bytes, 0), mostReserved)+bytes.MinRead+1))
	if _, err := buffer.ReadFrom(io.LimitReader(body, o.Bytes+1)); err != nil {
		return nil, fmt.Errorf("read overflow %s: %w", o.URL, err)
	}
	value := buffer.Bytes()
	if int64(len(value)) != o.Bytes {
		return nil, fmt.Errorf("%w: %s is not %d bytes long", ErrOverflowMismatch, o.URL, o.Bytes)
	}
	if sum := sha256.Sum256(value); !strings.EqualFold(hex.EncodeToString(sum[:]), o.SHA256) {
		return nil, fmt.Errorf("%w: %s has another SHA-256", ErrOverflowMismatch, o.URL)
	}
	return value, nil
}

// mostReserved bounds the memory that Fetch sets aside on a pointer's word alone.
const mostReserved = 512 << 20

func (o Overflow) complete() bool {
	return o.URL != "" && o.Bytes > 0 && len(o.SHA256) == hex.EncodedLen(sha256.Size)
}

// FileOpener opens file:// URLs inside dir. It refuses all others, and links that lead out of dir.
func FileOpener(dir string) Opener {
	return func(ctx context.Context, location string) (io.ReadCloser, error) {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		u, err := url.Parse(location)
		if err != nil || u.Scheme != "file" || u.Host != "" {
			return nil, fmt.Errorf("%w: not a file:/// URL; use an opener for its scheme", ErrOverflowOutside)
		}
		root, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		name, err := filepath.Rel(root, filepath.FromSlash(u.Path))
		if err != nil || !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%w, %s", ErrOverflowOutside, root)
		}
		if _, err := os.Stat(root); errors.Is(err, os.ErrNotExist) {
			// A volume that is not mounted yet says nothing of its files.
			return nil, fmt.Errorf("the folder %s is not there", root)
		}
		file, err := os.OpenInRoot(root, name)
		if err != nil {
			return nil, err
		}
		return file, nil
	}
}
