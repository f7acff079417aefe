package pipeline

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/position"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// stateReserve is for what does not grow with the tables: the ranges and errors of snapshots under way, the last run, and skips.
const stateReserve = 48 << 10

// roomIn returns Check's last argument. It counts a pending snapshot and large counts for every table.
// A pipeline that gains no table is not refused, since it has got by so far.
func roomIn(current state.State) func(planned state.Checkpoint) error {
	return func(planned state.Checkpoint) error {
		if len(planned.Tables) <= len(current.Tables) {
			return nil
		}
		const many = 99_999_999
		full := state.State{Checkpoint: planned, Settings: current.Settings, FormerRules: current.FormerRules}
		for _, table := range planned.Tables {
			full.Snapshots = append(full.Snapshots, state.Snapshot{Request: "123456789012", Table: table.ID})
			full.Activity.Count(table.String(), state.Counts{Creates: many, Updates: many, Deletes: many, Reads: many})
		}
		text, err := json.Marshal(full)
		if err != nil || len(text) <= poller.MaxItemBytes-stateReserve {
			return err
		}
		return fmt.Errorf("the state of these %d tables could outgrow the %d KiB that a store holds, which is enough for about %d of them: divide them among several pipelines",
			len(planned.Tables), poller.MaxItemBytes>>10, len(planned.Tables)*(poller.MaxItemBytes-stateReserve)/len(text)/10*10)
	}
}

// roomForSetup counts the settings that setup is about to record, whose list of tables may be long.
func (p *Pipeline) roomForSetup(current state.State) func(state.Checkpoint) error {
	current.Settings = p.Settings.Record()
	return roomIn(current)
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
		_, err = p.Source.Check(ctx, poller.Discard(), current.Checkpoint, p.roomForSetup(*current))
	}
	if err == nil && current.Blank() {
		_, err = p.Source.Find(ctx, position.FormatEpoch(position.NextEpoch(current.Epoch)))
	}
	if err == nil {
		return nil
	}
	return []poller.Finding{{Check: "setup-refused", Fault: needed, Problem: err.Error(), Fix: "Fix that before you run setup."}}
}
