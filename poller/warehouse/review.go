package warehouse

import (
	"context"
	"maps"
	"reflect"
	"strings"
	"time"

	"github.com/rowferry/rowferry/shared/settings"
)

// reviewInterval bounds how long values stay that a process with the former rules wrote just before it stopped.
const reviewInterval = time.Minute

// review takes up the state's rules, and erases what they hide, also where no event comes. No batch may be under way.
func (s *session) review(ctx context.Context) error {
	c, current := s.writer.catalog, newRules(s.Settings, &s.sweeper.state)
	unchanged := c.rules != nil && c.rules.recorded == current.recorded && reflect.DeepEqual(c.rules.hidden, current.hidden) && maps.Equal(c.rules.ids, current.ids)
	if c.rules = current; !current.HasRules() || unchanged && time.Since(s.reviewed) < reviewInterval {
		return nil
	}
	exposed, err := c.survey(ctx)
	for i := 0; i < len(exposed) && err == nil; i++ {
		err = c.eraseTable(ctx, exposed[i])
	}
	if err == nil && current.recorded {
		_, err = c.reviewParked(ctx, true)
	}
	s.reviewed = time.Now()
	return err
}

// survey returns the pipeline's tables whose shapes show what the rules hide. It includes those
// that are no longer captured, that were put aside, or that lie in a former WAREHOUSE_SCHEMA.
func (c *catalog) survey(ctx context.Context) (exposed []*table, _ error) {
	clear(c.tableIDs)
	err := c.engine.AllNotes(ctx, func(name settings.TableName, notes map[string]string) error {
		if owner := notes[ownerNote]; owner != "" && !strings.HasSuffix(owner, c.ownerSuffix()) {
			return nil
		}
		t, err := c.recall(name, notes)
		// Notes have no owner until their table is made.
		if err != nil || len(t.layouts) == 0 || notes[ownerNote] == "" && name != c.locate(t.source) {
			return err
		}
		c.tableIDs[t.source] = notes[idNote]
		if c.rules.of(t.source, notes, t.layouts).exposes(t.layouts) {
			exposed = append(exposed, t)
		}
		return nil
	})
	return exposed, err
}

// recall describes a table by its notes alone.
func (c *catalog) recall(name settings.TableName, notes map[string]string) (*table, error) {
	t := &table{notes: notes, Table: Table{Name: name, Soft: notes[deletesNote] == "soft"}}
	if err := c.readLayouts(t); err != nil || len(t.layouts) == 0 {
		return t, err
	}
	t.source = t.layouts[0].name
	return t, c.build(t)
}

func (c *catalog) eraseTable(ctx context.Context, t *table) error {
	return c.atomically(ctx, func() error {
		notes, err := c.engine.Notes(ctx, t.Name)
		if err != nil {
			return err
		}
		if t, err = c.recall(t.Name, notes); err != nil {
			return err
		}
		_, err = c.erase(ctx, t, c.rules.of(t.source, notes, t.layouts))
		return err
	})
}
