package merge

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/warehouse"
)

// keptSweeps bounds a table's notes of swept parts. Events from before the oldest are passed over.
const keptSweeps = 20

// canSweep reports whether the warehouse orders the values of these columns as the source does.
func (c *Catalog) canSweep(t *Target, bounds []events.Bound) bool {
	_, can := c.engine.(warehouse.Sweeper)
	return can && !slices.ContainsFunc(bounds, func(bound events.Bound) bool {
		at := t.column(bound.Column)
		if at < 0 {
			return true
		}
		column := &t.Columns[at]
		return column.Erased || column.Type.Kind == warehouse.Text && (column.Logical.Kind != warehouse.Text || bound.In == nil)
	})
}

// sweepParts runs sweeps of one position, and notes them for the events that come late. It reports whether it could run all.
func (c *Catalog) sweepParts(ctx context.Context, t *Target, sweeps []warehouse.Sweep) (all bool, err error) {
	if len(sweeps) == 0 || !t.Exists {
		return true, nil
	}
	text, _ := json.Marshal(sweeps) // They are made of strings and numbers.
	if err := c.Note(ctx, t, partsNote+sweeps[0].Below+" "+string(shortHash(text)[:8]), string(text)); err != nil {
		return false, err
	}
	if all, err = c.runSweeps(ctx, t, sweeps); err != nil {
		return false, err
	}
	noted := slices.Sorted(maps.Keys(notesWith(t.Notes, partsNote)))
	return all, c.forgetSweeps(ctx, t, noted[:max(0, len(noted)-keptSweeps)])
}

// sweptBelow takes the name of a note of sweeps.
func sweptBelow(name string) string {
	position, _, _ := strings.Cut(strings.TrimPrefix(name, partsNote), " ")
	return position
}

// forgetSweeps removes some of those notes, and has the events that they were for passed over.
func (c *Catalog) forgetSweeps(ctx context.Context, t *Target, names []string) error {
	if len(names) == 0 {
		return nil
	}
	if err := c.Note(ctx, t, HorizonNote, sweptBelow(slices.Max(names))); err != nil {
		return err
	}
	return c.engine.DeleteNotes(ctx, t.Name, names)
}

// sweepsBy names the notes of the sweeps that have values of these columns.
func (t *Target) sweepsBy(columns []string) (names []string) {
	for name, text := range notesWith(t.Notes, partsNote) {
		var sweeps []warehouse.Sweep
		if json.Unmarshal([]byte(text), &sweeps) != nil || slices.ContainsFunc(sweeps, func(sweep warehouse.Sweep) bool {
			return slices.ContainsFunc(sweep.Bounds, func(bound events.Bound) bool { return slices.Contains(columns, bound.Column) })
		}) {
			names = append(names, name)
		}
	}
	return names
}

func (c *Catalog) runSweeps(ctx context.Context, t *Target, sweeps []warehouse.Sweep) (all bool, _ error) {
	all = true
	for _, sweep := range sweeps {
		if !c.canSweep(t, sweep.Bounds) {
			all = false
			continue
		}
		if sweep.Action != warehouse.Archive && !t.Soft {
			if err := c.Note(ctx, t, deletedNote, sweep.Below); err != nil {
				return false, err
			}
		}
		err := c.engine.(warehouse.Sweeper).Sweep(ctx, &t.Table, sweep)
		if refusal, ok := errors.AsType[*warehouse.RefusedError](err); ok && refusal.Column != "" {
			all = false // The column cannot hold a bound.
		} else if err != nil {
			return false, err
		}
	}
	return all, nil
}

// sweepAgain follows the writing of events from a position on, which may have brought swept rows back.
func (c *Catalog) sweepAgain(ctx context.Context, t *Target, lowest string) error {
	var due []warehouse.Sweep
	for name, text := range t.Notes {
		if position, ok := strings.CutPrefix(name, partsNote); ok && position > lowest+"!" {
			var sweeps []warehouse.Sweep
			if err := json.Unmarshal([]byte(text), &sweeps); err != nil {
				return warehouse.Stopf("the warehouse's note %s of %s is damaged: %s", name, t.Name, t.fix())
			}
			due = append(due, sweeps...)
		}
	}
	order := []warehouse.Action{warehouse.Archive, warehouse.Delete, warehouse.DeleteArchived}
	slices.SortFunc(due, func(a, b warehouse.Sweep) int { return slices.Index(order, a.Action) - slices.Index(order, b.Action) })
	_, err := c.runSweeps(ctx, t, due)
	return err
}
