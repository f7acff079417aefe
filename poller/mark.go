package poller

import (
	"fmt"
)

// Mark is what setup leaves at the source, so that any process can tell whose log it has found.
type Mark struct {
	// Pipeline is a random ID. It tells apart two pipelines with the same settings.
	Pipeline string
	// Settings is the digest of the recorded settings.
	Settings string
	// State is the digest of the place where the state is.
	State string
	// Adopted says that rowferry did not make the log.
	Adopted bool
}

const markFormat = "pipeline=%s settings=%s state=%s adopted=%t"

// String is a stored format.
func (m Mark) String() string {
	return fmt.Sprintf(markFormat, m.Pipeline, m.Settings, m.State, m.Adopted)
}

// ParseMark returns the zero Mark for text that is none.
func ParseMark(text string) (m Mark) {
	if _, err := fmt.Sscanf(text, markFormat, &m.Pipeline, &m.Settings, &m.State, &m.Adopted); err != nil {
		return Mark{}
	}
	return m
}

// Owner is what the source shows of whose log bears the pipeline's name there.
type Owner struct {
	// Mark is zero if no setup has left one.
	Mark
	// Exists says that there is such a log, and Described that it may be the checkpoint's.
	Exists, Described bool
	// Elsewhere says that the checkpoint was saved on another server or database.
	Elsewhere bool
}

// MarkDeniedError says that the database user may not leave the mark.
type MarkDeniedError struct {
	// SQL leaves it.
	SQL string
}

func (e *MarkDeniedError) Error() string {
	return "the database user may not leave a digest of the settings at the source. Until it is there, a process that lacks the state could read with other settings. Have a DBA run: " + e.SQL
}
