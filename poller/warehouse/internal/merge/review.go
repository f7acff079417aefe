package merge

import (
	"context"
	"maps"
	"reflect"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// reviewInterval bounds how long values stay that a process with the former rules wrote just before it stopped.
const reviewInterval = time.Minute

// Review takes up the state's rules, and erases what they hide, also where no event comes. No batch may be under way.
func (c *Catalog) Review(ctx context.Context, current *state.State) error {
	before := c.rules
	recorded := c.UseRules(current)
	unchanged := before != nil && before.recorded == recorded && reflect.DeepEqual(before.hidden, c.rules.hidden) && maps.Equal(before.ids, c.rules.ids)
	if !c.rules.HasRules() || unchanged && time.Since(c.reviewed) < reviewInterval {
		return nil
	}
	exposed, err := c.findExposed(ctx)
	for i := 0; i < len(exposed) && err == nil; i++ {
		err = c.eraseTable(ctx, exposed[i])
	}
	if err == nil && recorded {
		_, err = c.ReviewParked(ctx, true)
	}
	c.reviewed = time.Now()
	return err
}

// findExposed returns the pipeline's tables whose shapes show what the rules hide. It includes those
// that are no longer captured, that were put aside, or that lie in a former WAREHOUSE_SCHEMA.
func (c *Catalog) findExposed(ctx context.Context) (exposed []*Target, _ error) {
	clear(c.tableIDs)
	err := c.engine.AllNotes(ctx, func(name settings.TableName, notes map[string]string) error {
		if notes[ownerNote] != "" && !c.owns(notes) {
			return nil
		}
		t, err := c.fromNotes(name, notes)
		// Notes have no owner until their table is made.
		if err != nil || len(t.layouts) == 0 || notes[ownerNote] == "" && name != c.locate(t.Source) {
			return err
		}
		c.tableIDs[t.Source] = notes[idNote]
		if c.rules.of(t.Source, notes, t.layouts).exposes(t.layouts) {
			exposed = append(exposed, t)
		}
		return nil
	})
	return exposed, err
}

// fromNotes describes a table by its notes alone.
func (c *Catalog) fromNotes(name settings.TableName, notes map[string]string) (*Target, error) {
	t := &Target{Notes: notes, Table: warehouse.Table{Name: name, Soft: notes[deletesNote] == "soft"}}
	if err := c.readLayouts(t); err != nil || len(t.layouts) == 0 {
		return t, err
	}
	t.Source = t.layouts[0].Source
	return t, c.build(t)
}

func (c *Catalog) eraseTable(ctx context.Context, t *Target) error {
	return c.Atomically(ctx, func() error {
		notes, err := c.engine.Notes(ctx, t.Name)
		if err != nil {
			return err
		}
		if t, err = c.fromNotes(t.Name, notes); err != nil {
			return err
		}
		_, err = c.erase(ctx, t, c.rules.of(t.Source, notes, t.layouts))
		return err
	})
}
