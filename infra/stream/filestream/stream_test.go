package filestream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/internal/disk"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
)

func line(value string) string {
	return `{"topic":"t","key":null,"value":` + value + "}\n"
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newStream returns a stream on a file with this content.
func newStream(t *testing.T, content string) *Stream {
	stream := New(filepath.Join(t.TempDir(), "events.jsonl"))
	must(t, os.WriteFile(stream.path, []byte(content), 0o600))
	t.Cleanup(func() { must(t, stream.Close()) })
	return stream
}

func send(s *Stream, values ...string) error {
	batch := poller.Batch{Destination: s.path}
	for _, value := range values {
		batch.Messages = append(batch.Messages, &poller.Message{Topic: "t", Value: []byte(value)})
	}
	return s.Send(context.Background(), batch)
}

func openToAppend(t *testing.T, path string) *os.File {
	handle, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	must(t, err)
	t.Cleanup(func() { handle.Close() })
	return handle
}

func expectContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("the file holds %.300q (%v), want %.300q", got, err, want)
	}
}

func tailValues(t *testing.T, s *Stream) (values []string) {
	t.Helper()
	must(t, feed.Tail(t.Context(), s, false, func(record events.Record) error {
		values = append(values, string(record.Value))
		return nil
	}))
	return values
}

func TestLinesAndPrivateFilesForEachTopic(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new [1]")
	stream := New(filepath.Join(dir, "{topic}", "events.jsonl"))
	defer stream.Close()
	if err := feed.Tail(t.Context(), stream, false, nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("with no file, Tail gives %v", err)
	}
	for folder, c := range map[string]struct {
		message poller.Message
		line    string
	}{
		"%2E%2E": {poller.Message{Topic: ".."}, `{"topic":"..","key":null,"value":null}`},
		"a%2F\"é": {
			poller.Message{Topic: `a/"é`, Key: []byte(`{"id":1}`), Value: []byte("[]"), Headers: []poller.Header{{Name: "a", Value: "\n\\"}, {Name: "b"}}},
			`{"topic":"a/\"é","key":{"id":1},"value":[],"headers":{"a":"\u000a\\","b":""}}`,
		},
	} {
		destination, err := stream.Destination(t.Context(), c.message.Topic)
		must(t, err)
		must(t, stream.Send(t.Context(), poller.Batch{Destination: destination.Name, Messages: []*poller.Message{&c.message}}))
		expectContent(t, filepath.Join(dir, folder, "events.jsonl"), c.line+"\n")
		for _, path := range []string{dir, destination.Name} {
			if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
				t.Errorf("%s is not private (%v)", path, err)
			}
		}
	}
	if got := fmt.Sprintf("%q", tailValues(t, stream)); got != `["" "[]"]` {
		t.Errorf("Tail gives %s", got)
	}
}

func TestATornLineIsCutOff(t *testing.T) {
	for _, whole := range []string{"", line("1")} {
		for _, torn := range []string{"{", `{"topic":"t","key":null,"value":2}`, `{"topic":"` + strings.Repeat("x", 200<<10)} {
			stream := newStream(t, whole+torn)
			if got := tailValues(t, stream); len(got) != strings.Count(whole, "\n") {
				t.Errorf("Tail gives %.80q", got)
			}
			_, err := stream.Destination(t.Context(), "t")
			must(t, err)
			expectContent(t, stream.path, whole)

			_, err = openToAppend(t, stream.path).WriteString(torn)
			must(t, errors.Join(err, send(stream, "3")))
			expectContent(t, stream.path, whole+line("3"))
		}
	}
}

func TestAnotherKindOfFileIsLeftAlone(t *testing.T) {
	for _, content := range []string{"notes", "notes\nmore", "notes\n", `{"name":"x"}`, strings.Repeat(" ", 5000) + "notes"} {
		stream := newStream(t, content)
		if _, err := stream.Destination(t.Context(), "t"); err == nil || send(stream, "1") == nil {
			t.Errorf("%.20q was taken for an event file", content)
		}
		expectContent(t, stream.path, content)
	}
	if _, err := New(os.DevNull).Destination(t.Context(), "t"); err == nil {
		t.Error("a device was taken for a file")
	}
}

func TestASuspendedAppenderHoldsNobodyUp(t *testing.T) {
	stream := newStream(t, "")
	suspended := openToAppend(t, stream.path)
	must(t, disk.Lock(t.Context(), suspended, disk.Shared, 0))
	must(t, send(stream, "1"))

	// A third appender is killed, and its torn line cannot be cut off.
	_, err := suspended.WriteString(`{"top`)
	must(t, errors.Join(err, send(stream, "2")))
	expectContent(t, stream.path, line("1")+"     "+line("2"))
	if got := tailValues(t, stream); fmt.Sprint(got) != "[1 2]" {
		t.Errorf("Tail gives %q", got)
	}
}

func TestAWriteInProgressIsNotCutOff(t *testing.T) {
	stream := newStream(t, line("1")[:20])
	other := openToAppend(t, stream.path)
	must(t, disk.Lock(t.Context(), other, disk.Shared, 0))
	_, err := stream.Destination(t.Context(), "t")
	must(t, err)
	expectContent(t, stream.path, line("1")[:20])
}

func TestWriterAndFollowerSurviveRotationAndRemoval(t *testing.T) {
	stream := newStream(t, "")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	values, done := make(chan string, 10), make(chan error, 1)
	go func() {
		defer close(values)
		done <- feed.Tail(ctx, stream, true, func(record events.Record) error {
			values <- string(record.Value)
			return nil
		})
	}()
	for i, disturb := range []func() error{
		func() error { return nil },
		func() error { return os.Rename(stream.path, stream.path+".1") },
		func() error { return os.RemoveAll(filepath.Dir(stream.path)) },
	} {
		value := strconv.Itoa(i)
		must(t, disturb())
		must(t, send(stream, value))
		expectContent(t, stream.path, line(value))
		if got := <-values; got != value {
			t.Fatalf("the follower got %q, want %q", got, value)
		}
	}
	cancel()
	must(t, <-done)
}

// TestMain is also the writer that other tests start. It prints each value once that is durable.
func TestMain(m *testing.M) {
	path := os.Getenv("WRITER_PATH")
	if path == "" {
		m.Run()
		return
	}
	if os.Getenv("WRITER_DISK") == "small" {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 700 << 10, Max: 700 << 10}); err != nil {
			panic(err)
		}
	}
	stream := New(path)
	for n := 0; ; n++ {
		id := fmt.Sprintf("%d-%d", os.Getpid(), n)
		if err := send(stream, `"`+id+strings.Repeat(" ", 256<<10)+`"`); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(id)
	}
}

func writer(t *testing.T, variables ...string) *exec.Cmd {
	command := exec.CommandContext(t.Context(), os.Args[0])
	command.Env = append(os.Environ(), variables...)
	return command
}

func TestKilledWritersLoseNothingAcknowledged(t *testing.T) {
	stream := newStream(t, "")
	missing := map[string]bool{}
	for round := range 8 {
		var writers [2]*exec.Cmd
		var outputs [2]*bufio.Scanner
		for i := range writers {
			writers[i] = writer(t, "WRITER_PATH="+stream.path)
			output, err := writers[i].StdoutPipe()
			must(t, errors.Join(err, writers[i].Start()))
			outputs[i] = bufio.NewScanner(output)
		}
		for i, output := range outputs {
			if !output.Scan() {
				t.Fatal("a writer failed")
			}
			time.Sleep(time.Duration(round) * 300 * time.Microsecond)
			must(t, writers[i].Process.Kill())
			for more := true; more; more = output.Scan() {
				missing[output.Text()] = true
			}
			_ = writers[i].Wait()
		}
	}
	must(t, send(stream, "1"))
	for _, value := range tailValues(t, stream) {
		delete(missing, strings.Trim(value, `" `))
	}
	if len(missing) > 0 {
		t.Errorf("these were acknowledged and are gone: %v", missing)
	}
}

func TestAFullDiskFailsTheWriteAndLeavesWholeLines(t *testing.T) {
	stream := newStream(t, "")
	output, err := writer(t, "WRITER_PATH="+stream.path, "WRITER_DISK=small").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "disk space") {
		t.Errorf("the writer ended with %v: %s", err, output)
	}
	content, err := os.ReadFile(stream.path)
	must(t, err)
	if lines := strings.Split(string(content), "\n"); len(lines) != 3 || lines[2] != "" {
		t.Errorf("the file does not hold two whole lines: it ends in %q", content[max(0, len(content)-20):])
	}
}

func BenchmarkSend(b *testing.B) {
	stream := New(filepath.Join(b.TempDir(), "events.jsonl"))
	defer stream.Close()
	batch := poller.Batch{Destination: stream.path}
	for range batchBytes / 600 {
		batch.Messages = append(batch.Messages, &poller.Message{Topic: "shop.public.orders", Key: []byte(`{"id":123456}`), Value: make([]byte, 540)})
	}
	for b.Loop() {
		must(b, stream.Send(b.Context(), batch))
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(batch.Messages)), "ns/line")
}
