package pipeline

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/shared/retry"
)

const (
	// A waiter renews its request at half of this, so a dead one is soon forgotten.
	waiterLife   = 2 * time.Second
	waiterPause  = 25 * time.Millisecond
	storeTimeout = 10 * time.Second
)

var (
	errLeaseHeld = errors.New("another run holds the pipeline's lease")
	errLeaseLost = errors.New("this run lost the pipeline's lease, because it stalled for longer than ROWFERRY_LEASE or the state was deleted; the next run goes on from the checkpoint")
)

// waitPolicy says how long acquire waits for a lease that is held.
type waitPolicy int

const (
	waitForNone   waitPolicy = iota // a scheduled run: the holder does the work
	waitForHolder                   // a lingering run: it takes over, unless another already waits
	waitForAll                      // a person's command
)

// lease is the right to publish and to move the checkpoint. The store enforces the second.
// Nothing can enforce the first, so a holder checks its own clock before every request.
type lease struct {
	client   *statestore.Client
	holder   string
	duration time.Duration

	// asking keeps an older answer of the store from replacing a newer one.
	asking statestore.Mutex

	mu      sync.Mutex
	renewed time.Time   // when the last successful write began
	state   state.State // as last seen
}

func acquire(ctx context.Context, client *statestore.Client, duration time.Duration, wait waitPolicy) (*lease, error) {
	host, _ := os.Hostname()
	l := &lease{client: client, duration: duration, asking: statestore.NewMutex(), holder: fmt.Sprintf("%s/%d/%s", host, os.Getpid(), rand.Text()[:8])}
	for waited := false; ; waited = true {
		err := l.try(ctx, wait)
		switch {
		case err == nil && l.state.Lease.HeldBy(l.holder):
			return l, nil
		case waited && ctx.Err() != nil:
			return nil, errLeaseHeld
		case err != nil:
			return nil, err
		case retry.Sleep(ctx, waiterPause) != nil:
			return nil, errLeaseHeld
		}
	}
}

// try takes the lease, or asks for it, or returns errLeaseHeld.
func (l *lease) try(ctx context.Context, wait waitPolicy) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if _, err := l.client.Load(ctx); err != nil {
		return err
	}
	unchanged := errors.New("nothing to write")
	now := time.Now()
	current, err := l.client.Update(ctx, func(s *state.State) error {
		rivalWaits := s.Waiter.Live(now) && !s.Waiter.HeldBy(l.holder)
		switch {
		case !s.Lease.Live(now) && !rivalWaits:
			s.Lease, s.Waiter = state.NewLease(l.holder, now, l.duration), nil
		case wait == waitForNone, wait == waitForHolder && rivalWaits:
			return errLeaseHeld
		case rivalWaits, s.Waiter.Live(now.Add(waiterLife / 2)):
			return unchanged
		default:
			s.Waiter = state.NewLease(l.holder, now, waiterLife)
		}
		return nil
	})
	if errors.Is(err, unchanged) {
		return nil
	}
	l.state, l.renewed = current, now
	return err
}

// update changes the state and renews the lease, unless another run has taken it.
func (l *lease) update(ctx context.Context, change func(*state.State) error) (state.State, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	l.asking.Lock()
	defer l.asking.Unlock()
	began := time.Now()
	current, err := l.client.Update(ctx, func(s *state.State) error {
		if !s.Lease.HeldBy(l.holder) {
			return errLeaseLost
		}
		s.Lease = state.NewLease(l.holder, time.Now(), l.duration)
		return change(s)
	})
	if err == nil {
		l.mu.Lock()
		l.state, l.renewed = current, began
		l.mu.Unlock()
	}
	return current, err
}

// reload rereads the state, for what others ask of the holder.
func (l *lease) reload(ctx context.Context) error {
	l.asking.Lock()
	defer l.asking.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	current, err := l.client.Load(ctx)
	if err != nil {
		return err
	}
	if !current.Lease.HeldBy(l.holder) {
		return errLeaseLost
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = current
	return nil
}

// latest returns the state as last seen. The caller must not change it.
func (l *lease) latest() state.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// age is by the wall clock too, since the monotonic one may stand still in a frozen machine.
func (l *lease) age() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(time.Since(l.renewed), time.Since(l.renewed.Round(0)))
}

// confirm asks the store only if the lease may have expired.
func (l *lease) confirm(ctx context.Context) error {
	if l.age() < l.duration*9/10 {
		return nil
	}
	_, err := l.update(ctx, func(*state.State) error { return nil })
	return err
}

// release gives the lease back. It leaves no item behind for a pipeline that does not exist.
func (l *lease) release(ctx context.Context, activity state.Activity) error {
	gone, err := l.client.Remove(ctx, func(s *state.State) bool { return s.Blank() && s.Lease.HeldBy(l.holder) })
	if gone || err != nil {
		return err
	}
	_, err = l.update(ctx, func(s *state.State) error {
		s.Lease, s.Activity = nil, activity
		return nil
	})
	return err
}
