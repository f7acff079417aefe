package verify

import (
	"context"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
)

// repairBase is the highest position whose changes the source is sure to show from now on.
// A row that is read afterwards beats every duplicate up to there, and yields to every later change.
func (c *comparison) repairBase(ctx context.Context) (string, error) {
	notes, err := c.Engine.Notes(ctx, c.t.Name)
	if c.t.Floor = notes[warehouse.FloorNote]; err != nil || !c.Repair {
		return "", err
	}
	current, err := statestore.New(c.Store, c.Settings.Name).Load(ctx)
	if err != nil {
		return "", err
	}
	records, err := merge.LoadSnapshots(ctx, c.Store, c.Settings.Name, c.source.job.Table.TableName)
	base := max(predecessor(current.Position), c.t.Floor, notes[merge.StartNote])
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
	return c.Atomically(ctx, func() error {
		t, _, err := c.Open(ctx, c.t.Source, []merge.Change{{Layout: c.source.layout, Position: base + merge.RepairMark}})
		if err == nil {
			c.t = t
		}
		return err
	})
}

func (c *comparison) repair(ctx context.Context, all suspects, base string) error {
	var changes []merge.Change
	for _, s := range all {
		fix := merge.Change{Layout: c.source.layout, Op: events.OpRead, Values: s.values, Position: max(base, strings.TrimSuffix(s.warehouse.position, merge.RepairMark)) + merge.RepairMark}
		if !s.source.present {
			fix.Layout, fix.Op, fix.Key = c.t.NewestLayout(), events.OpDelete, s.key
		}
		if !s.source.equals(s.warehouse) {
			changes = append(changes, fix)
		}
	}
	if len(changes) == 0 {
		return nil
	}
	return c.Atomically(ctx, func() error { return c.Merge(ctx, c.t.Source, changes, false) })
}
