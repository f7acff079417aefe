package warehouse

import (
	"context"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/statestore"
)

// repairMark ends the position of a repaired row. That lies above the position before the mark, and below every later one.
const repairMark = "~"

// repairBase is the highest position whose changes the source is sure to show from now on.
// A row that is read afterwards beats every duplicate up to there, and yields to every later change.
func (c *comparison) repairBase(ctx context.Context) (string, error) {
	notes, err := c.Engine.Notes(ctx, c.t.Name)
	if c.t.Floor = notes[FloorNote]; err != nil || !c.Repair {
		return "", err
	}
	current, err := statestore.New(c.Store, c.Settings.Name).Load(ctx)
	if err != nil {
		return "", err
	}
	records, err := loadSnapshots(ctx, c.Store, c.Settings.Name, c.source.job.Table.TableName)
	base := max(predecessor(current.Position), c.t.Floor, notes[startNote])
	for _, record := range records {
		base = max(base, string(record.LastPosition))
	}
	return base, err
}

// predecessor is for a checkpoint, which a change that is still to come may have as its position.
func predecessor(position string) string {
	digits := []byte(position)
	for i := len(digits) - 1; i >= 0; i-- {
		switch digits[i] {
		case '-':
		case '0':
			digits[i] = 'f'
		case 'a':
			digits[i] = '9'
			return string(digits)
		default:
			digits[i]--
			return string(digits)
		}
	}
	return ""
}

// evolve gives the warehouse's table the source's present columns.
func (c *comparison) evolve(ctx context.Context) error {
	base, err := c.repairBase(ctx)
	if err != nil {
		return err
	}
	return c.atomically(ctx, func() error {
		t, _, err := c.open(ctx, c.t.source, []change{{layout: c.source.layout, position: base + repairMark}})
		if err == nil {
			c.t = t
		}
		return err
	})
}

func (c *comparison) repair(ctx context.Context, all suspects, base string) error {
	var changes []change
	for _, s := range all {
		mend := change{layout: c.source.layout, op: events.OpRead, values: s.values, position: max(base, strings.TrimSuffix(s.warehouse.position, repairMark)) + repairMark}
		if !s.source.present {
			mend.layout, mend.op, mend.key = c.t.layouts[len(c.t.layouts)-1].layout, events.OpDelete, s.key
		}
		if !s.source.equals(s.warehouse) {
			changes = append(changes, mend)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return c.atomically(ctx, func() error { return c.merge(ctx, c.t.source, changes, false) })
}
