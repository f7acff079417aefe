package poller

import (
	"cmp"
	"context"
	"slices"
)

// mostPrerequisites may be under way at once.
const mostPrerequisites = 16

// SendAfter begins a prerequisite in the background, and sends no later message until it has succeeded.
// If it fails, so does the Publisher.
func (p *Publisher) SendAfter(ctx context.Context, prerequisite func(context.Context) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.await(ctx, func() bool { return len(p.prerequisites) < mostPrerequisites && !p.stopped }); err != nil {
		return err
	}
	p.begun++
	p.prerequisites = append(p.prerequisites, p.begun)
	go p.runPrerequisite(p.begun, prerequisite)
	return nil
}

func (p *Publisher) runPrerequisite(number int, prerequisite func(context.Context) error) {
	ctx, cancel := context.WithTimeout(p.sendCtx, requestTimeout)
	defer cancel()
	err := prerequisite(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	if err != nil && p.sendCtx.Err() != nil {
		p.progress.Retrying = err // It was abandoned, and nothing more is sent.
	} else {
		p.failure = cmp.Or(p.failure, err)
	}
	p.prerequisites = slices.DeleteFunc(p.prerequisites, func(n int) bool { return n == number })
	p.ungate()
	p.changed.Broadcast()
}
