package merge

import (
	"context"
	"slices"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// Expire lets go of the keys of deleted rows. Every event below horizon must have been applied, except to the waiting tables. From now on
// the tables with such keys pass those events over, so none of them needs a key to keep it out.
//
// Keys go only below the earlier horizon, since without a lock another process may be writing what it decoded before this one was noted.
func (c *Catalog) Expire(ctx context.Context, earlier, horizon string, waiting map[settings.TableName]*Wait) error {
	expirer, ok := c.engine.(warehouse.Expirer)
	if !ok {
		return nil
	}
	var due []settings.TableName
	if err := c.engine.AllNotes(ctx, func(name settings.TableName, notes map[string]string) error {
		if notes[deletedNote] <= notes[expiredNote] || horizon <= notes[expiredNote] || !c.owns(notes) {
			return nil
		}
		// A table that cannot be followed is reported with its next event.
		if t, _ := c.fromNotes(name, notes); len(t.layouts) > 0 && name == c.locate(t.Source) && waiting[t.Source] == nil {
			due = append(due, t.Source)
		}
		return nil
	}); err != nil {
		return err
	}
	for group := range slices.Chunk(due, GroupTables) {
		if err := c.Together(ctx, group, func() (err error) {
			for i := 0; i < len(group) && err == nil; i++ {
				err = c.expireTable(ctx, expirer, group[i], earlier, horizon)
			}
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Catalog) expireTable(ctx context.Context, expirer warehouse.Expirer, source settings.TableName, earlier, horizon string) error {
	t, err := c.Read(ctx, source)
	if err != nil || !t.Exists || t.Soft || t.IsBeingRebuilt() {
		return err
	}
	if below := min(earlier, t.Notes[HorizonNote]); below > t.Notes[expiredNote] {
		if err := expirer.Expire(ctx, &t.Table, below); err != nil {
			return err
		}
		if err := c.Note(ctx, t, expiredNote, below); err != nil {
			return err
		}
	}
	// It goes no further than the keys need, so that a table whose topic is out of sight for a while loses nothing.
	return c.Note(ctx, t, HorizonNote, min(horizon, t.Notes[deletedNote]+RepairMark))
}

// Predecessor is for a checkpoint, which a change that is still to come may have as its position.
func Predecessor(position string) string {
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
