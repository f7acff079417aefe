package capture

import (
	"context"
	"errors"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// ErrChanged says that a schema change overtook a query.
var ErrChanged = errors.New("the table's definition changed while it was read")

// InvalidCondition is the error for a snapshot's condition that the server refuses, with a sentence of its own.
func InvalidCondition(table state.Table, refusal string) error {
	return settings.Errorf("the condition is not a valid one for %s: %s Write what would follow WHERE, such as id > 100", table, refusal)
}

// ErrTwoDatabases says that setup would change another database than the one that polls read.
var ErrTwoDatabases = settings.Errorf("ROWFERRY_ADMIN_SOURCE and ROWFERRY_SOURCE lead to different databases: point both at the one to capture")

// Interruption replaces an error that the end of ctx provoked with the reason for that end.
func Interruption(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); err != nil && ok && !time.Now().Before(deadline) {
		<-ctx.Done() // A socket may notice the deadline a moment before the context does.
	}
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
