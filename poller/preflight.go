package poller

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/state"
)

// diagnoseSetup runs setup's own checks where a finding advises setup. Another fault would only be found again.
func (p *Pipeline) diagnoseSetup(ctx context.Context, current *state.State, findings []Finding) []Finding {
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
	err := p.Source.Check(ctx, &Output{Publisher: NewPublisher(&topicList{}, nil), Store: p.Store, Warn: func(string) {}}, current.Checkpoint)
	if err == nil {
		return nil
	}
	return []Finding{{Check: "setup-refused", Fault: needed, Problem: err.Error(), Cure: "Mend that before you run setup."}}
}
