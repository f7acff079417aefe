package apply

import (
	"context"
	"encoding/json"
	"time"

	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/poller/internal/position"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/warehouse/internal/merge"
)

const (
	// horizonCursor names no shard. It is a stored format, as a horizon's JSON is.
	horizonCursor = "rowferry:horizon"
	// horizonStep is how long a horizon waits before it counts. A deleted key goes within three steps, which no stream's retention is below.
	horizonStep = 20 * time.Minute
)

// horizon is a position below which every event was in the stream at a time.
type horizon struct {
	Position string    `json:"position"`
	At       time.Time `json:"at"`
	// Earlier is the position of the one before.
	Earlier string `json:"earlier,omitempty"`
}

// published returns a position below which no event is still to be published for the first time. It is
// short of the checkpoint's place in the log, since a snapshot's rows and a repair may yet come there.
func published(s *state.State) string {
	lowest := s.Position
	if s.Window != nil {
		lowest = min(lowest, s.Window.Position)
	}
	epoch, place, _ := position.Split(lowest)
	return merge.Predecessor(epoch + "-" + place)
}

// expire is for after a reading that is written. Once one has passed the saved horizon, it lets deleted keys go, and saves the next.
func (w *writer) expire(ctx context.Context, current *state.State, began time.Time, reach feed.Reach) error {
	var saved horizon
	_ = json.Unmarshal([]byte(w.saved[horizonCursor]), &saved) // There is none at first.
	next := horizon{Position: published(current), At: time.Now().UTC(), Earlier: saved.Earlier}
	readUntil := began
	if reach.Partial || reach.More {
		readUntil = reach.Until
	}
	switch {
	case next.Position == "":
		return nil
	case saved.Position == "", saved.At.After(next.At.Add(horizonStep)): // A wrong clock must not keep the keys.
	case readUntil.Before(saved.At.Add(horizonStep)):
		return nil
	default:
		if err := w.Expire(ctx, saved.Earlier, saved.Position, w.waiting); err != nil {
			return err
		}
		next.Earlier = saved.Position
	}
	text, _ := json.Marshal(next) // It is made of strings and the present time.
	return w.saveCursor(ctx, horizonCursor, string(text))
}
