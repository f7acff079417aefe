package poller

import (
	"container/heap"
	"slices"

	"github.com/cespare/xxhash/v2"
)

// outlet queues the messages of one destination, and forms batches that cannot reorder a row.
type outlet struct {
	Destination
	// Where the service keeps order:
	lanes []lane
	// Where it keeps none:
	newest map[uint64]*entry // the last unacknowledged message of each row
	ready  oldestFirst       // the first unacknowledged message of each row, unless it is in flight
}

type lane struct {
	queue []*entry
	busy  bool
}

func newOutlet(destination Destination) *outlet {
	return &outlet{Destination: destination, lanes: make([]lane, destination.Lanes), newest: map[uint64]*entry{}}
}

// place decides which messages e must stay behind.
func (d *Destination) place(e *entry) {
	switch {
	case d.Lanes == 1:
	case d.Lanes == 0:
		e.row = rowHash(&e.Message)
	case d.Lane != nil:
		e.lane = d.Lane(&e.Message)
	default:
		e.lane = int(rowHash(&e.Message) % uint64(d.Lanes))
	}
}

// rowHash leaves the topic out where there is a key, so that a row keeps its lane when
// its table is renamed. Streams depend on it between releases: it must never change.
func rowHash(m *Message) uint64 {
	if m.Key == nil {
		return xxhash.Sum64String(m.Topic)
	}
	return xxhash.Sum64(m.Key)
}

func (o *outlet) enqueue(e *entry) {
	if o.Lanes > 0 {
		o.lanes[e.lane].queue = append(o.lanes[e.lane].queue, e)
		return
	}
	if previous := o.newest[e.row]; previous != nil {
		previous.next = e
	} else {
		heap.Push(&o.ready, e)
	}
	o.newest[e.row] = e
}

// waiting returns the oldest message that may be sent now, or nil.
func (o *outlet) waiting() *entry {
	if len(o.ready) > 0 {
		return o.ready[0]
	}
	var oldest *entry
	for i := range o.lanes {
		if l := &o.lanes[i]; !l.busy && len(l.queue) > 0 && (oldest == nil || l.queue[0].sequence < oldest.sequence) {
			oldest = l.queue[0]
		}
	}
	return oldest
}

// take moves the batch that starts with first, which waiting returned, to batch.
func (o *outlet) take(first *entry, batch []*entry) []*entry {
	count, size := 0, 0
	admits := func(e *entry) bool {
		if count > 0 && (count == o.MaxBatchMessages || size+e.size > o.MaxBatchBytes) {
			return false
		}
		count, size = count+1, size+e.size
		return true
	}
	if o.Lanes == 0 {
		for len(o.ready) > 0 && admits(o.ready[0]) {
			batch = append(batch, heap.Pop(&o.ready).(*entry))
		}
		return batch
	}
	l := &o.lanes[first.lane]
	for _, e := range l.queue {
		if !admits(e) {
			break
		}
	}
	batch = append(batch, l.queue[:count]...)
	l.queue, l.busy = slices.Delete(l.queue, 0, count), true
	return batch
}

func (o *outlet) acknowledge(e *entry) {
	e.acknowledged = true
	switch {
	case o.Lanes > 0:
	case e.next != nil:
		heap.Push(&o.ready, e.next)
	default:
		delete(o.newest, e.row)
	}
}

// hotRow finds a row that has most of the unacknowledged messages, where each waits for the one before.
func (p *Publisher) hotRow() (topic string, key []byte, found bool) {
	const fewest = 20
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting, counts := 0, map[uint64]int{}
	var hottest *entry
	for _, b := range p.blocks {
		for i := b.oldest; i < len(b.entries); i++ {
			if e := &b.entries[i]; !e.acknowledged && e.outlet.Lanes == 0 {
				waiting++
				if counts[e.row]++; hottest == nil || counts[e.row] > counts[hottest.row] {
					hottest = e
				}
			}
		}
	}
	if hottest == nil || counts[hottest.row] < max(fewest, waiting/2) {
		return "", nil, false
	}
	if key = hottest.Key; key == nil {
		key = []byte("null")
	}
	return hottest.Topic, key, true
}

// oldestFirst lets the checkpoint move under throttling, which a plain queue would not.
type oldestFirst []*entry

func (h oldestFirst) Len() int           { return len(h) }
func (h oldestFirst) Less(i, j int) bool { return h[i].sequence < h[j].sequence }
func (h oldestFirst) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *oldestFirst) Push(e any)        { *h = append(*h, e.(*entry)) }

func (h *oldestFirst) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return e
}
