package invocation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/shared/retry"
	"github.com/rowferry/rowferry/shared/settings"
)

// recheckInterval is how long a command that goes on may keep settings that setup has replaced.
const recheckInterval = 2 * time.Second

// withSalt returns a copy whose settings one command may change, with the salt fetched if it is a secret.
// The copy is of use after an error too, for what reads no change.
func (in *Invocation) withSalt(ctx context.Context) (*Invocation, error) {
	own := new(*in)
	own.Settings = new(*in.Settings)
	fetch := in.host.Secret(in.Settings.ColumnMaskSalt)
	if fetch == nil {
		return own, nil
	}
	secret, err := fetch(ctx, in.Settings.ColumnMaskSalt)
	if err != nil {
		return own, fmt.Errorf("fetching ROWFERRY_COLUMN_MASK_SALT: %w", err)
	}
	// A secret that was piped in ends in a line break, which the same salt in a variable has not.
	if secret = strings.TrimRight(secret, "\r\n"); secret == "" {
		return own, settings.Errorf("the secret in ROWFERRY_COLUMN_MASK_SALT is empty: put a long random text in it")
	}
	own.Settings.SetSalt(secret)
	return own, nil
}

// whileRecorded does work, and ends it once setup has recorded other settings than this process has.
func (in *Invocation) whileRecorded(ctx context.Context, store poller.Store, work func(context.Context) error) error {
	if err := pipeline.CheckSettings(ctx, store, in.Settings); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		for retry.Sleep(ctx, recheckInterval) == nil {
			// The work itself reports a store that is down.
			if err := pipeline.CheckSettings(ctx, store, in.Settings); settings.IsError(err) {
				cancel(err)
			}
		}
	}()
	err := work(ctx)
	cancel(nil)
	if <-watched; settings.IsError(context.Cause(ctx)) {
		return context.Cause(ctx)
	}
	return err
}

// checkIfKnown is for a command that a consumer may run without the right to read the state.
func (in *Invocation) checkIfKnown(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	in, err := in.withSalt(ctx)
	var store poller.Store
	if err == nil {
		store, err = in.openStore(ctx)
	}
	if err == nil {
		err = errors.Join(pipeline.CheckReader(ctx, store, in.Settings), store.Close())
	}
	if err == nil || settings.IsError(err) {
		return err
	}
	in.Log.Warn("the settings cannot be compared with the pipeline's", "error", err)
	return nil
}
