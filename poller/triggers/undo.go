package triggers

import (
	"context"
	"errors"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/capture"
)

// attempt is what the last Setup began to make.
type attempt struct {
	plan *plan
	// opened says that it began a generation. doubtful says that the server may still be at work on a step.
	opened, doubtful bool
}

// Undo implements poller.Provisioner. It leaves the triggers and the log that a DBA made.
func (s *Source) Undo(ctx context.Context) error {
	planned := s.attempt.plan
	if planned == nil {
		return nil
	}
	if s.attempt.doubtful {
		return errors.New("the database may still be making triggers, which must keep their log")
	}
	now, err := s.db.listAsAdmin(ctx)
	if err != nil {
		return err
	}
	var steps []step
	for _, before := range planned.altered {
		if table := now.ByName[before.TableName]; table != nil && before.Binding == "" {
			steps = append(steps, s.db.detach(table))
		}
	}
	if err := s.applyAll(ctx, steps); err != nil {
		return err
	}
	switch {
	case planned.newLog && !slices.ContainsFunc(planned.Tables, func(table capture.Listed) bool { return table.Binding != "" }):
		if steps, err = s.db.dropLog(ctx); err != nil {
			return err
		}
		return s.applyAll(ctx, steps)
	case s.attempt.opened: // The next setup must not take it for a pipeline whose state was lost.
		if log, err := s.db.state(ctx); err != nil || log.Generation == "" {
			return err
		}
		return s.db.discard(ctx, true)
	}
	return nil
}
