//go:build linux

package soak

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/rowferry/rowferry/tests/soak/checker"
)

// tally is what a campaign has done and seen.
type tally struct {
	mu     sync.Mutex
	faults map[string]int
	// figures are sums, or else the most that was seen.
	figures map[string]int
}

func newTally() *tally { return &tally{faults: map[string]int{}, figures: map[string]int{}} }

func (t *tally) fault(kind string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.faults[kind]++
}

func (t *tally) total() (total int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.faults {
		total += count
	}
	return total
}

func (t *tally) add(figure string, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.figures[figure] += count
}

func (t *tally) most(figure string, seen int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.figures[figure] = max(t.figures[figure], int(seen))
}

// judged counts a verdict. A round's second one covers its first part again.
func (t *tally) judged(e checker.Evidence, v *checker.Verdict) {
	if !e.Damaged {
		t.add("changes checked one by one", v.Changes)
		t.add("changes that came again", v.Repeats)
		t.add("snapshot rows", v.Reads)
		for cause, rows := range v.Excused {
			t.add("rows wrong in order of arrival, by "+cause, rows)
		}
		return
	}
	if v.Gap {
		t.add("gaps reported and fixed", 1)
	}
	t.add("runs", len(e.Runs))
	t.add("samples", len(e.Samples))
	t.most("longest wait of a writer, in ms", e.LongestWrite.Milliseconds())
	for _, run := range e.Runs {
		t.most("longest overrun of a budget, in ms", run.Overrun().Milliseconds())
		t.most("most memory of a run, in MiB", run.PeakBytes>>20)
	}
}

func (t *tally) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	list := func(counts map[string]int) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(table, "%s\t%6d\n", name, counts[name])
		}
	}
	list(t.faults)
	fmt.Fprintf(table, "FAULTS THAT TOOK EFFECT\t%6d\n\t\n", t.total())
	list(t.figures)
	_ = table.Flush() // A builder cannot fail.
	return text.String()
}
