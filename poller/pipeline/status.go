package pipeline

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
)

// inspectionTime bounds a question to the source or the stream, either of which may be what is down.
const inspectionTime = 15 * time.Second

// Status is where a pipeline stands.
type Status struct {
	Name string `json:"name"`
	// State is ok, starting, behind, paused, failing or gap.
	State    string     `json:"state"`
	Position string     `json:"position"`
	LastRun  *RunStatus `json:"last_run"`
	// LagSeconds is the age of the newest moment up to which every change is known to be published.
	LagSeconds float64 `json:"lag_seconds"`
	// LagBytes and RetainedBytes are absent if the source did not answer.
	LagBytes       *int64       `json:"lag_bytes,omitempty"`
	RetainedBytes  *int64       `json:"retained_bytes,omitempty"`
	CleanupSeconds *int64       `json:"cleanup_seconds,omitempty"`
	Lease          *LeaseStatus `json:"lease"`
	// Gap is why changes may be missing.
	Gap    string         `json:"gap,omitempty"`
	Tables []TableStatus  `json:"tables"`
	Skips  []SkippedEvent `json:"skips,omitempty"`
	// Warehouse is absent unless this process can reach one.
	Warehouse *poller.WarehouseStatus `json:"warehouse,omitempty"`
	Warnings  []string                `json:"warnings"`
}

// RunStatus is how the last poll ended.
type RunStatus struct {
	Began      time.Time `json:"began"`
	DurationMs int64     `json:"duration_ms"`
	Events     int64     `json:"events"`
	CaughtUp   bool      `json:"caught_up"`
	Error      string    `json:"error,omitempty"`
}

// LeaseStatus names the run under way, as host, process and a token.
type LeaseStatus struct {
	Holder  string    `json:"holder"`
	Expires time.Time `json:"expires"`
}

// TableStatus counts a table's events since setup, repeats included.
type TableStatus struct {
	Table        string            `json:"table"`
	Creates      int64             `json:"creates"`
	Updates      int64             `json:"updates"`
	Deletes      int64             `json:"deletes"`
	Truncates    int64             `json:"truncates"`
	SnapshotRows int64             `json:"snapshot_rows"`
	Snapshot     *SnapshotProgress `json:"snapshot,omitempty"`
	// Stale is why consumers lack some of its changes, until a snapshot has brought them.
	Stale string `json:"stale,omitempty"`
}

// SkippedEvent is one that a person had left out.
type SkippedEvent struct {
	Position string    `json:"position"`
	At       time.Time `json:"at"`
	Error    string    `json:"error"`
}

// Status needs no lease and changes nothing. A source that does not answer is a warning.
func (p *Pipeline) Status(ctx context.Context) (Status, error) {
	current, err := statestore.New(p.Store, p.Settings.Name).Load(ctx)
	if err == nil {
		err = current.RequireSetUp(p.Settings.Name)
	}
	if err != nil {
		return Status{}, err
	}
	status := Status{
		Name: p.Settings.Name, State: p.condition(&current), Position: current.Position, LagSeconds: lagOf(current.Activity),
		Tables: tableStatuses(&current), Warnings: []string{},
	}
	if last := current.Activity.LastRun; last != nil {
		status.LastRun = &RunStatus{last.Began, last.Duration.Milliseconds(), last.Events, last.CaughtUp, last.Error}
		status.Warnings = append(status.Warnings, last.Warnings...)
	}
	if current.Lease.Live(time.Now()) {
		status.Lease = &LeaseStatus{current.Lease.Holder, current.Lease.Expires}
	}
	if current.Gap != nil {
		status.Gap = current.Gap.Reason
	}
	for _, skip := range current.Skips {
		status.Skips = append(status.Skips, SkippedEvent(skip))
	}
	for _, problem := range []string{silence(&current), deadRun(&current)} {
		if problem != "" {
			status.Warnings = append(status.Warnings, problem)
		}
	}
	if err := p.checkSettings(&current); err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	if status.Warehouse, err = p.inspectWarehouse(ctx); err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("the warehouse cannot be read from here: %v", err))
	}
	ctx, cancel := context.WithTimeout(ctx, inspectionTime)
	defer cancel()
	if backlog, err := p.Source.Measure(ctx, current.Checkpoint); err != nil {
		status.Warnings = append(status.Warnings, fmt.Sprintf("the source cannot be measured from here: %v", err))
	} else {
		status.LagBytes, status.RetainedBytes, status.CleanupSeconds = &backlog.Unread, &backlog.Retained, cleanupSeconds(backlog)
	}
	return status, nil
}

func (p *Pipeline) condition(s *state.State) string {
	switch last := s.Activity.LastRun; {
	case s.Gap != nil:
		return "gap"
	case last != nil && last.Error != "", deadRun(s) != "":
		return "failing"
	case s.Paused || p.Settings.Paused || last != nil && last.Paused:
		return "paused"
	case last == nil:
		return "starting"
	case !last.CaughtUp || silence(s) != "" || len(s.Stale) > 0:
		return "behind"
	}
	return "ok"
}

// longSilence is many ticks of any scheduler that the manual describes.
const longSilence = 15 * time.Minute

// silence is empty unless nothing seems to poll the pipeline.
func silence(s *state.State) string {
	since := s.Activity.CurrentAt
	if last := s.Activity.LastRun; last != nil {
		since = last.Began.Add(last.Duration)
	}
	if since.IsZero() || time.Since(since) < longSilence || s.Lease.Live(time.Now()) {
		return ""
	}
	return fmt.Sprintf("no run has ended for %s", roughly(time.Since(since)))
}

// deadRun is empty unless the last holder never gave the lease back, and so left no word.
func deadRun(s *state.State) string {
	if s.Lease == nil || s.Lease.Live(time.Now()) {
		return ""
	}
	return fmt.Sprintf("the run %s was killed, or lost the state store", s.Lease.Holder)
}

// tableStatuses also lists a table that was renamed since setup, under both names.
func tableStatuses(s *state.State) []TableStatus {
	byName := map[string]TableStatus{}
	for _, table := range s.Present() {
		byName[table.String()] = TableStatus{Table: table.String()}
	}
	for name, c := range s.Activity.Counts {
		byName[name] = TableStatus{name, c.Creates, c.Updates, c.Deletes, c.Truncates, c.Reads, nil, ""}
	}
	for _, progress := range snapshotsOf(s) {
		table := byName[progress.Table]
		table.Snapshot = &progress
		byName[progress.Table] = table
	}
	for name, reason := range staleReasons(s) {
		table := byName[name]
		table.Stale = reason
		byName[name] = table
	}
	tables := []TableStatus{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		tables = append(tables, byName[name])
	}
	return tables
}
