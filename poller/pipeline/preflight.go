package pipeline

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/position"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// mostTables keeps the state, and what a run reads of the catalog, within a small function's memory.
const mostTables = 20_000

// checkSource is the source's own Check, and the limit. A pipeline that gains no table is not refused, since it has got by so far.
func (p *Pipeline) checkSource(ctx context.Context, out *poller.Output, saved state.Checkpoint, captured int) ([]poller.Table, error) {
	return p.Source.Check(ctx, out, saved, func(tables int) error {
		if tables <= max(captured, mostTables) {
			return nil
		}
		return settings.Errorf("ROWFERRY_TABLES has %d tables, and a pipeline takes up to %d: divide them among several pipelines", tables, mostTables)
	})
}

// diagnoseSetup runs setup's own checks where a finding advises setup. Another fault would only be found again.
func (p *Pipeline) diagnoseSetup(ctx context.Context, current *state.State, findings []poller.Finding) []poller.Finding {
	advised, needed := false, false
	for _, f := range findings {
		if slices.Contains(f.Commands, "rowferry setup") {
			advised, needed = true, needed || f.Fault
		} else if f.Fault && f.Check != "no-runs" && f.Check != "run-failed" {
			return nil
		}
	}
	if !advised {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*inspectionTime)
	defer cancel()
	_, err := p.revise(ctx, *current)
	if err == nil {
		_, err = p.checkSource(ctx, poller.Discard(), current.Checkpoint, len(current.Tables))
	}
	if err == nil && current.Blank() {
		_, err = p.Source.Find(ctx, position.FormatEpoch(position.NextEpoch(current.Epoch)))
	}
	if err == nil {
		return nil
	}
	return []poller.Finding{{Check: "setup-refused", Fault: needed, Problem: err.Error(), Fix: "Fix that before you run setup."}}
}
