package merge

import (
	"context"
	"encoding/json"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// WaitingCursor and a table's name hold its Wait, or nothing once it has caught up. They name no shard.
const WaitingCursor = "rowferry:waiting/"

// Wait is a table that the warehouse has refused, and that has a place of its own in the stream. Its JSON is a stored format.
type Wait struct {
	Table settings.TableName `json:"table"`
	// Reason includes the fix, and no value.
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Cursors come before the first event that it lacks. Lost says that the stream has dropped some of those.
	Cursors map[string]string `json:"cursors"`
	Lost    bool              `json:"lost,omitempty"`
}

// Cursor returns its name and its value.
func (w *Wait) Cursor() (name, value string) {
	text, _ := json.Marshal(w) // It is made of strings and a recent time.
	return WaitingCursor + w.Table.String(), string(text)
}

// Waits finds them among a pipeline's cursors.
func Waits(cursors map[string]string) (map[settings.TableName]*Wait, error) {
	waits := map[settings.TableName]*Wait{}
	for name, value := range cursors {
		if !strings.HasPrefix(name, WaitingCursor) || value == "" {
			continue
		}
		var w Wait
		if json.Unmarshal([]byte(value), &w) != nil {
			return nil, warehouse.Stopf("the warehouse's cursor %s is damaged: delete it, and take a snapshot of that table", name)
		}
		waits[w.Table] = &w
	}
	return waits, nil
}

// Resume is for a table that has waited. If events of it are lost, it needs a snapshot from a position on, and none that began up to gap counts.
func (c *Catalog) Resume(ctx context.Context, w *Wait, from, gap string) error {
	if w.Lost {
		if err := c.engine.Note(ctx, c.locate(w.Table), map[string]string{doubtNote: from, gapNote: max(gap, "0")}); err != nil {
			return err
		}
	}
	return c.revisit(ctx, w.Table)
}

// StaleTables gives the Staleness of each of the pipeline's tables that has one.
func (c *Catalog) StaleTables(ctx context.Context) (map[settings.TableName]string, error) {
	var doubtful []*Target
	if err := c.engine.AllNotes(ctx, func(name settings.TableName, notes map[string]string) error {
		t := &Target{Notes: notes, Exists: true}
		if _, problem := t.lacks(); c.owns(notes) && (problem != "" || t.mayHold()) {
			// One that cannot be followed is reported with its next event.
			if t, _ = c.fromNotes(name, notes); len(t.layouts) > 0 && name == c.locate(t.Source) {
				t.Exists, doubtful = true, append(doubtful, t)
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	stale := map[settings.TableName]string{}
	for _, t := range doubtful {
		if problem, err := c.Staleness(ctx, t); err != nil {
			return nil, err
		} else if problem != "" {
			stale[t.Source] = problem
		}
	}
	return stale, nil
}
