package filestream

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/feeds"
	"github.com/rowferry/rowferry/infra/internal/naming"
	"github.com/rowferry/rowferry/poller/feed"
)

// markBytes of what precedes a cursor tell its file from another at the same path.
const markBytes = 512

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// Feed reads the stream. A shard is a file, and an offset is the byte at which a line starts.
func (s *Stream) Feed(options feed.Options) feed.Feed {
	return &files{Options: feeds.RefuseForeign(options, true, "%s: the line at byte %s"), path: s.path, readers: map[string]*reader{}}
}

type files struct {
	feed.Options
	path    string
	readers map[string]*reader
	lines   *bufio.Reader
}

func (f *files) CatchUp(ctx context.Context) (feed.Reach, error) {
	path, err := filepath.Abs(f.path)
	if err != nil {
		return feed.Reach{}, err
	}
	paths := []string{path}
	if naming.PerTopic(path) {
		paths, err = filepath.Glob(naming.For(globEscaper.Replace(path), globEscaper.Replace(f.Prefix)+"*"))
	} else if _, err = os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		paths, err = nil, nil
	}
	if err == nil && len(paths) == 0 {
		err = feed.Emptyf("nothing has been published to %s yet: %w", f.path, fs.ErrNotExist)
	}
	for i := 0; i < len(paths) && err == nil; i++ {
		if f.readers[paths[i]] == nil {
			f.readers[paths[i]] = &reader{files: f, path: paths[i]}
			_, _ = fmt.Sscanf(f.Options.Cursors[paths[i]], "%d:%x", &f.readers[paths[i]].offset, &f.readers[paths[i]].mark) // A new file has none.
		}
		err = f.readers[paths[i]].catchUp(ctx)
	}
	return feed.Reach{}, err
}

func (f *files) Cursors() map[string]string {
	cursors := map[string]string{}
	for path, r := range f.readers {
		cursors[path] = fmt.Sprintf("%d:%08x", r.offset, r.mark)
	}
	return cursors
}

func (f *files) Close() {
	for _, r := range f.readers {
		r.close()
	}
}

// reader follows one path through rotations.
type reader struct {
	*files
	path   string
	handle *os.File
	offset int64
	// mark is the checksum of the end of the line before offset.
	mark uint32
}

func markOf(line []byte) uint32 { return crc32.ChecksumIEEE(line[max(0, len(line)-markBytes):]) }

func (r *reader) catchUp(ctx context.Context) error {
	current, err := os.Stat(r.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	if r.handle != nil {
		held, err := r.read(ctx)
		if err != nil || os.SameFile(held, current) {
			return err
		}
		r.close()
		r.offset = 0
	}
	if !current.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", r.path)
	}
	if r.handle, err = os.Open(r.path); err != nil {
		return err
	}
	_, err = r.read(ctx)
	return err
}

// continues reports whether the line that was read last is still in its place.
func (r *reader) continues() bool {
	before := make([]byte, min(r.offset, markBytes))
	if _, err := r.handle.ReadAt(before, r.offset-int64(len(before))); err != nil {
		return false
	}
	return markOf(before[bytes.LastIndexByte(before[:len(before)-1], '\n')+1:]) == r.mark
}

func (r *reader) read(ctx context.Context) (os.FileInfo, error) {
	info, err := r.handle.Stat()
	if err != nil {
		return nil, err
	}
	if r.offset > 0 && !r.continues() {
		if err := r.Lost(r.path); err != nil {
			return nil, err
		}
		r.offset = 0
	}
	end, err := wholeLinesEnd(r.handle, info.Size())
	if err != nil || end <= r.offset {
		return info, err
	}
	if r.lines == nil {
		r.lines = bufio.NewReaderSize(nil, 256<<10)
	}
	r.lines.Reset(io.NewSectionReader(r.handle, r.offset, end-r.offset))
	message := &feed.Message{Shard: r.path}
	var long []byte
	for ctx.Err() == nil {
		line, err := r.lines.ReadSlice('\n')
		if errors.Is(err, bufio.ErrBufferFull) {
			line, err = r.longLine(long, len(line))
			long = line
		}
		if errors.Is(err, io.EOF) {
			return info, nil
		} else if err != nil {
			return nil, err
		}
		message.Record, message.Offset = parseLine(line, message.Topic), strconv.FormatInt(r.offset, 10)
		if err := r.Visit(message); err != nil {
			return nil, err
		}
		r.offset, r.mark = r.offset+int64(len(line)), markOf(line)
	}
	return nil, context.Cause(ctx)
}

// longLine finds the end of a line of which size bytes are read, and then reads it again whole, so that it is held only once.
func (r *reader) longLine(buffer []byte, size int) ([]byte, error) {
	for full := true; full; {
		part, err := r.lines.ReadSlice('\n')
		if size, full = size+len(part), errors.Is(err, bufio.ErrBufferFull); err != nil && !full {
			return nil, err
		}
	}
	if cap(buffer) < size {
		buffer = make([]byte, size)
	}
	_, err := r.handle.ReadAt(buffer[:size], r.offset)
	return buffer[:size], err
}

func (r *reader) close() {
	if r.handle != nil {
		_ = r.handle.Close()
	}
	r.handle = nil
}

// parseLine gives a line that is no record as a value without a topic.
func parseLine(line []byte, likelyTopic string) events.Record {
	// An envelope without headers ends in a number, and is cut out without being parsed.
	if rest, ours := bytes.CutPrefix(line, []byte(lineStart+`"`)); ours && bytes.HasSuffix(line, []byte("}}\n")) && line[len(line)-4]-'0' <= 9 {
		topic, rest, _ := bytes.Cut(rest, []byte(`","key":`))
		if at := bytes.Index(rest, []byte(`,"value":{"before":`)); at > 0 && bytes.IndexByte(topic, '\\') < 0 {
			if string(topic) != likelyTopic {
				likelyTopic = string(topic)
			}
			return events.Record{Topic: likelyTopic, Key: nilIfNull(rest[:at]), Value: rest[at+len(`,"value":`) : len(rest)-2]}
		}
	}
	var parsed events.Record
	if json.Unmarshal(line, &parsed) != nil || parsed.Topic == "" {
		return events.Record{Value: line[:len(line)-1]}
	}
	parsed.Key, parsed.Value = nilIfNull(parsed.Key), nilIfNull(parsed.Value)
	return parsed
}

func nilIfNull(text json.RawMessage) json.RawMessage {
	if string(text) == "null" {
		return nil
	}
	return text
}
