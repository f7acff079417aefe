package pipeline

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// Rollover brings the capture of some tables, written as in TABLES, in line with their columns. It is safe to repeat.
func (p *Pipeline) Rollover(ctx context.Context, tables string, dropAdopted bool) (Result, error) {
	roller, ok := p.Source.(poller.Roller)
	if !ok {
		return Result{}, settings.Errorf("only SQL Server's change data capture needs a rollover: this source follows a table's columns by itself")
	}
	var list settings.TableList
	if err := list.Decode(tables); err != nil {
		return Result{}, settings.Errorf("%v", err)
	}
	return p.administer(ctx, func(ctx context.Context, r *Run) error {
		if err := r.admit(ctx, false); err != nil {
			return err
		}
		current := r.State()
		if gap := r.knownGap(); gap != nil {
			return gap
		}
		if err := current.RequireSetUp(p.Settings.Name); err != nil {
			return err
		}
		chosen := slices.DeleteFunc(slices.Clone(current.Tables), func(t state.Table) bool { return !list.Match(t.TableName) })
		if len(chosen) == 0 {
			return settings.Errorf("%s is not a captured table: add it to ROWFERRY_TABLES and run `rowferry setup`", tables)
		}
		for _, table := range chosen {
			if err := roller.Rollover(ctx, &r.out, current.Checkpoint, table, dropAdopted); err != nil {
				return r.noteGap(ctx, err)
			}
		}
		return nil
	})
}
