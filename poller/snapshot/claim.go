package snapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/rowferry/rowferry/poller"
)

// A platform may run a task twice. The holder closes a window as soon as it has every answer,
// so a second worker could publish an old row after a newer change. A claim admits only one.
type taskClaim struct {
	Window string `json:"window"`
	Task   int    `json:"task"`
	Worker string `json:"worker"`
}

// Each slot has an item of its own, so that workers do not contend.
func claimKey(pipeline string, slot int) string { return fmt.Sprintf("%s/claims/%d", pipeline, slot) }

func claim(ctx context.Context, store poller.Store, pipeline string, t task) error {
	mine := taskClaim{Window: t.Position, Task: t.Number, Worker: rand.Text()[:12]}
	return poller.Swap(ctx, store, claimKey(pipeline, t.Slot), func(last *taskClaim) error {
		if *last != mine && (last.Window > mine.Window || last.Window == mine.Window && last.Task >= mine.Task) {
			return errors.New("a worker was started twice")
		}
		*last = mine
		return nil
	})
}

// Forget removes what a pipeline's workers left in the store.
func Forget(ctx context.Context, store poller.Store, pipeline string) error {
	for slot := 0; ; slot++ {
		if existed, err := poller.Remove(ctx, store, claimKey(pipeline, slot)); !existed || err != nil {
			return err
		}
	}
}
