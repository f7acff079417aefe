// Package pipeline is rowferry's loop and its commands: take the lease, read, publish, checkpoint,
// release the source's log, and stop in time. It knows no database and no cloud.
package pipeline

import (
	"log/slog"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

// Pipeline is one source, stream and store. It serves one invocation at a time.
type Pipeline struct {
	Settings *settings.Settings
	Log      *slog.Logger
	Source   poller.Source
	Stream   poller.Stream
	Store    poller.Store
	// Overflow is nil if an event that is too large for the stream fails the run.
	Overflow  poller.Overflow
	Snapshots *snapshot.Coordinator
	// SettingsErr says that a secret among the settings could not be fetched. No change is then read.
	SettingsErr error
}
