package snapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/shared/settings"
)

// landingTime is how long after the window's end a worker waits for its last requests.
const landingTime = 300 * time.Millisecond

var (
	errWindowOver = errors.New("the window has ended")
	// ErrReordered is a Table's answer once its Order no longer holds.
	ErrReordered = errors.New("the table's key or storage changed")
)

// Worker is the chunk function. As a Fanout, it runs workers as goroutines.
type Worker struct {
	Settings *settings.Settings
	Source   Source
	Stream   poller.Stream
	Store    poller.Store
	Overflow poller.Overflow
}

// Invoke plans, divides or reads one range. It invokes no other function.
func (w *Worker) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	var t task
	if err := json.Unmarshal(payload, &t); err != nil || t.Format < 1 || t.Position == "" || t.Slot < 0 || t.Slot >= settings.MaxWorkers {
		return nil, settings.Errorf("the chunk function takes only the tasks that a poll gives it: to copy a table, call the snapshot function")
	}
	if t.Format > state.Format {
		return nil, fmt.Errorf("the task has format %d, and this release of rowferry reads up to %d: deploy the same release to every function", t.Format, state.Format)
	}
	c := &chunk{Worker: w, task: t, began: time.Now(), cipher: state.NewCipher(w.Settings)}
	if err := c.run(ctx); err != nil {
		c.answer.Error, c.answer.Waiting = err.Error(), c.answer.Waiting || errors.As(err, new(*NotYetError))
	}
	c.cipher.EncryptRanges(c.answer.Rest)
	return json.Marshal(c.answer)
}

// chunk is one task under way.
type chunk struct {
	*Worker
	task   task
	began  time.Time
	answer answer
	cipher state.Cipher
}

// left is by the wall clock, which goes on while a machine is frozen, and by the holder's word.
func (c *chunk) left() time.Duration {
	return min(time.Until(c.task.End), c.task.Left-time.Since(c.began))
}

// admit is the window rule.
func (c *chunk) admit(context.Context) error {
	if c.left() <= 0 {
		return errWindowOver
	}
	return nil
}

func (c *chunk) until(ctx context.Context, beyondEnd time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, c.left()+beyondEnd, errWindowOver)
}

func (c *chunk) run(ctx context.Context) error {
	if err := c.admit(ctx); err != nil {
		return errors.New("a worker started after its window's end: raise ROWFERRY_SNAPSHOT_WINDOW, or check the clocks")
	}
	readCtx, cancel := c.until(ctx, -c.left()/8)
	defer cancel()
	current, err := statestore.New(c.Store, c.Settings.Name).Load(readCtx)
	if err != nil {
		return err
	}
	if current.Window == nil || current.Window.Position != c.task.Position {
		return errors.New("a worker found no such window in the state: do all functions have the same ROWFERRY_NAME and ROWFERRY_STATE?")
	}
	if err := claim(readCtx, c.Store, c.Settings.Name, c.task); err != nil {
		return err
	}
	c.answer.Quiet = true
	if err := current.CheckSettings(c.Settings); err != nil {
		c.answer.Waiting = true // The table is not at fault, and a deployment may be half done.
		return err
	}
	i := slices.IndexFunc(current.Snapshots, func(s state.Snapshot) bool { return s.Request == c.task.Request })
	if i < 0 {
		return nil // It was cancelled.
	}
	job := Job{Opening: c.task.Opening, Checkpoint: current.Checkpoint}
	if job.Where, err = c.cipher.Where(&current.Snapshots[i]); err != nil {
		return err
	}
	job.Table, _ = current.Table(current.Snapshots[i].Table)
	publisher := poller.NewPublisher(c.Stream, c.admit)
	job.Output = &poller.Output{Sink: publisher, SaveShape: poller.ShapeSaver(c.Store, c.Settings.Name), Overflow: c.Overflow, Warn: c.warn}
	publisher.ShareLane()
	publisher.Limit(float64(c.task.EventsPerSecond), float64(c.task.BytesPerSecond))
	publisher.SetAllowance(c.task.Allowance)
	publisher.EndAt(time.Now().Add(c.left()))

	tracker := &keyTracker{publisher: publisher}
	err = c.work(readCtx, job, tracker)
	publishErr := c.land(ctx, tracker)
	if errors.Is(err, ErrReordered) {
		c.answer.Reordered = true
		return nil
	}
	if err == nil || errors.Is(err, errWindowOver) || readCtx.Err() != nil && errors.Is(err, readCtx.Err()) {
		err = publishErr
	}
	c.answer.Allowance, c.answer.Throttled = publisher.Allowance(), poller.IsThrottled(err)
	c.answer.StreamDown = poller.IsTemporary(err) || publishErr != nil && errors.Is(err, publishErr) && !poller.IsInvalid(err)
	return err
}

func (c *chunk) warn(message string) {
	if !slices.Contains(c.answer.Warnings, message) {
		c.answer.Warnings = append(c.answer.Warnings, message)
	}
}

func (c *chunk) work(ctx context.Context, job Job, tracker *keyTracker) error {
	table, err := c.Source.Open(ctx, job)
	if err != nil {
		return err
	}
	defer table.Close()
	if column := table.HiddenKey(); column != "" && !c.cipher.Enabled() {
		return fmt.Errorf("it is read in the order of the hidden column %q, whose values the state would hold: %s", column, saltFix)
	}
	r, planning := &state.Range{}, c.task.Range == nil
	if planning {
		if r, err = table.Extent(ctx); err != nil {
			return err
		}
		c.answer.Order, c.answer.Advanced = table.Order(), true
		if r == nil {
			return nil
		}
		c.answer.Rest = []state.Range{*r}
	} else if table.Order() != c.task.Order {
		return ErrReordered
	} else if *r, err = c.cipher.DecryptRange(*c.task.Range); err != nil {
		return ErrReordered
	}
	if planning || c.task.Parts > 1 {
		if divided, err := c.divide(ctx, table, *r); divided || err != nil {
			return err
		}
	}
	tracker.through = r.Through
	return c.read(ctx, table, *r, tracker)
}

// divide answers with the parts of a range, unless they would be smaller than a chunk.
func (c *chunk) divide(ctx context.Context, table Table, r state.Range) (bool, error) {
	// A sample that is slow to come must not keep the range from being read.
	sampleCtx, cancel := context.WithTimeout(ctx, c.left()/2)
	defer cancel()
	keys, rows, err := table.Sample(sampleCtx, r)
	if err != nil && sampleCtx.Err() == nil {
		return false, err
	}
	c.answer.Estimate = rows
	parts := min(c.task.Parts, len(keys)+1, int(rows/int64(c.Settings.ChunkRows)))
	if parts < 2 {
		return false, nil
	}
	c.answer.Advanced, c.answer.Rest = true, nil
	for part := 1; part < parts; part++ {
		key := keys[part*(len(keys)+1)/parts-1]
		c.answer.Rest, r.After = append(c.answer.Rest, state.Range{After: r.After, Through: key}), key
	}
	c.answer.Rest = append(c.answer.Rest, r)
	return true, nil
}

func (c *chunk) read(ctx context.Context, table Table, r state.Range, tracker *keyTracker) (err error) {
	limit, limiter := RowLimiter(c.Settings.ChunkRows, c.task.RowsPerSecond)
	for {
		before := tracker.publisher.Published()
		if r.After, err = table.Read(ctx, r, tracker.publisher.Fitting(time.Second, limit), tracker.row); err != nil {
			return err
		}
		tracker.reach(r.After)
		if err := limiter(ctx, tracker.publisher.Published()-before); err != nil {
			return err
		}
		if r.After == nil {
			return nil
		}
	}
}

// land waits for what was read to be acknowledged, and answers with the key that this reaches.
func (c *chunk) land(ctx context.Context, tracker *keyTracker) error {
	flushCtx, cancel := c.until(ctx, 0)
	defer cancel()
	flushed := tracker.publisher.Flush(flushCtx) == nil
	stopCtx, cancel := c.until(ctx, landingTime)
	defer cancel()
	err := tracker.publisher.Stop(stopCtx)

	progress := tracker.publisher.Progress()
	c.answer.Quiet, c.answer.Events = !progress.Doubtful, progress.Messages
	if settled, ok := tracker.settled(progress.Settled); ok {
		c.answer.Advanced, c.answer.Rows, c.answer.Rest = true, settled.rows, nil
		if settled.key != nil {
			c.answer.Rest = []state.Range{{After: settled.key, Through: tracker.through}}
		}
	}
	if errors.Is(err, errWindowOver) {
		err = nil
	}
	if err == nil && !flushed && progress.Settled == 0 {
		return progress.Retrying
	}
	return err
}
