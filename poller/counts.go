package poller

import (
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// Counts are acknowledged events, by the table that their messages point to.
type Counts map[*settings.TableName]*state.Counts

func (c Counts) add(m *Message) {
	if m.Table == nil {
		return
	}
	counts := c[m.Table]
	if counts == nil {
		counts = &state.Counts{}
		c[m.Table] = counts
	}
	switch m.Op {
	case 'c':
		counts.Creates++
	case 'u':
		counts.Updates++
	case 'd':
		counts.Deletes++
	case 't':
		counts.Truncates++
	}
}

// TakeCounts returns the counts since its last call.
func (p *Publisher) TakeCounts() Counts {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := p.counts
	p.counts = Counts{}
	return taken
}
