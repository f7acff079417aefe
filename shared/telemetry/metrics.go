package telemetry

// Metric is a figure that every poll reports. Dashboards and alarms depend on its name.
type Metric struct {
	Name, Help string
	// unit is Count, Seconds or Bytes.
	unit string
	// Summed says that it adds up over runs. Any other is the latest value.
	Summed bool
}

// The metrics.
var (
	Runs             = Metric{"runs", "Polls that ended, skipped and failed ones included.", "Count", true}
	Errors           = Metric{"errors", "Polls that failed.", "Count", true}
	Events           = Metric{"events", "Messages that the stream acknowledged.", "Count", true}
	LagSeconds       = Metric{"lag_seconds", "Age of the newest moment up to which every change is published.", "Seconds", false}
	RetainedBytes    = Metric{"retained_bytes", "Log that the source holds for the pipeline.", "Bytes", false}
	CleanupSeconds   = Metric{"cleanup_seconds", "Time until SQL Server's cleanup may remove unread changes.", "Seconds", false}
	Warnings         = Metric{"warnings", "Warnings of the last poll.", "Count", false}
	Paused           = Metric{"paused", "1 while the pipeline is paused.", "Count", false}
	SnapshotsPending = Metric{"snapshots_pending", "Tables with an unfinished snapshot.", "Count", false}
	SnapshotRowsLeft = Metric{"snapshot_rows_left", "Estimated rows that unfinished snapshots have yet to read.", "Count", false}
)

// Metrics lists them all.
func Metrics() []Metric {
	return []Metric{Runs, Errors, Events, LagSeconds, RetainedBytes, CleanupSeconds, Warnings, Paused, SnapshotsPending, SnapshotRowsLeft}
}

// Sample is one poll's values.
type Sample map[Metric]float64
