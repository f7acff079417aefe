package poller

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

const checkpointInterval = time.Second

// hold runs work under the lease. It ends work's context if the lease cannot be kept.
func (p *Pipeline) hold(ctx, waitCtx context.Context, wait patienceFor, work func(context.Context, *Run) error) (*Run, error) {
	held, err := acquire(waitCtx, NewLedger(p.Store, p.Settings.Name), p.Settings.Lease, wait)
	if err != nil {
		return nil, err
	}
	r := &Run{pipeline: p, lease: held, saving: newSlowLock(), warnings: slices.Clone(p.Settings.Warnings)}
	r.activity = held.latest().Activity
	r.activity.Counts = maps.Clone(r.activity.Counts)
	// This publisher only looks destinations up. Each spell of relaying has its own.
	r.Output = Output{Publisher: NewPublisher(p.Stream, held.confirm), Store: p.Store, Overflow: p.Overflow, Warn: r.warn}

	workCtx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	done := make(chan struct{})
	var keeper sync.WaitGroup
	var keeperErr error
	keeper.Go(func() {
		keepCtx, cancel := withoutCancel(ctx)
		defer cancel()
		if keeperErr = r.keep(keepCtx, done); keeperErr != nil {
			abort(keeperErr)
		}
	})
	err = work(workCtx, r)
	close(done)
	keeper.Wait()

	finishCtx, cancel := grace(ctx, storeTimeout)
	defer cancel()
	p.Source.Close(finishCtx)
	releaseErr := held.release(finishCtx, r.currentActivity())
	if errors.Is(releaseErr, errLeaseLost) {
		// Whatever else a stale holder met, such as a slot ahead of its checkpoint, follows from this.
		return r, releaseErr
	}
	return r, cmp.Or(err, keeperErr, releaseErr)
}

// keep saves progress, renews the lease and looks for requests, until done is closed.
func (r *Run) keep(ctx context.Context, done <-chan struct{}) error {
	ticker := time.NewTicker(min(checkpointInterval, r.lease.duration/4))
	defer ticker.Stop()
	for {
		select {
		case <-done:
			return nil
		case <-ticker.C:
		}
		var err error
		if r.dirty() || r.lease.age() > r.lease.duration/3 {
			err = r.Save(ctx)
		} else {
			err = r.lease.look(ctx)
		}
		// The store may be away for as long as the lease lasts.
		if errors.Is(err, errLeaseLost) || err != nil && r.lease.age() > r.lease.duration {
			return err
		}
	}
}
