package pg

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rowferry/rowferry/shared/retry"
)

// preparedTimeout is far longer than a coordinator that is alive takes.
const preparedTimeout = 3 * time.Second

// AwaitPrepared fails if a prepared transaction stays open, and meets a condition on x, its row of pg_prepared_xacts.
func AwaitPrepared(ctx context.Context, db *Session, waiter, condition string, args ...string) error {
	var open []string
	for began := time.Now(); ; {
		var now []string
		if err := db.Read(ctx, &now, Query(`SELECT json_agg(quote_literal(gid) ORDER BY prepared) FROM pg_prepared_xacts x WHERE `+condition, args...)); err != nil {
			return fmt.Errorf("looking for prepared transactions: %w", err)
		}
		if open = slices.DeleteFunc(now, func(gid string) bool { return open != nil && !slices.Contains(open, gid) }); len(open) == 0 {
			return nil
		}
		if time.Since(began) > preparedTimeout {
			return fmt.Errorf("%s would wait for the prepared transaction %s: have its coordinator finish it, or if it is abandoned, run ROLLBACK PREPARED %[2]s in its database", waiter, open[0])
		}
		if err := retry.Sleep(ctx, 100*time.Millisecond); err != nil {
			return err
		}
	}
}
