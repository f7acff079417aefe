package poller

import (
	"cmp"
	"context"
	"slices"
)

// mostSteps may be under way at once.
const mostSteps = 16

// Require begins a step in the background, and sends no later message until it has succeeded.
// If it fails, so does the Publisher.
func (p *Publisher) Require(ctx context.Context, step func(context.Context) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.await(ctx, func() bool { return len(p.steps) < mostSteps && !p.stopped }); err != nil {
		return err
	}
	p.begun++
	p.steps = append(p.steps, p.begun)
	go p.runStep(p.begun, step)
	return nil
}

func (p *Publisher) runStep(number int, step func(context.Context) error) {
	ctx, cancel := context.WithTimeout(p.sendCtx, requestTimeout)
	defer cancel()
	err := step(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && p.sendCtx.Err() != nil {
		p.progress.Retrying = err // It was abandoned, and nothing more is sent.
	} else {
		p.failure = cmp.Or(p.failure, err)
	}
	p.steps = slices.DeleteFunc(p.steps, func(n int) bool { return n == number })
	p.ungate()
	p.changed.Broadcast()
}

// ungate queues the blocks whose steps have ended. The caller holds the lock.
func (p *Publisher) ungate() {
	for ; p.gated > 0; p.gated-- {
		b := p.blocks[len(p.blocks)-p.gated]
		if len(p.steps) > 0 && p.steps[0] <= b.steps {
			break
		}
		for i := range b.entries {
			p.sequence++
			b.entries[i].sequence = p.sequence
			b.entries[i].outlet.enqueue(&b.entries[i])
		}
	}
	p.dispatch()
}
