package state

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/shared/settings"
)

// CheckSettings fails unless a process may work on the pipeline with these settings. Its tables may differ.
func (s *State) CheckSettings(given *settings.Settings) error {
	if s.Position == "" {
		return nil
	}
	if s.Settings == nil {
		return s.checkHidden(given)
	}
	var lines []string
	for _, d := range s.Settings.Compare(given.Record()) {
		if !d.OfTables() {
			lines = append(lines, fmt.Sprintf("%s%s is %s here, and was recorded as %s", settings.Prefix, d.Setting, d.Is, d.Was))
		}
	}
	if lines == nil {
		return nil
	}
	return settings.Errorf("this process has other settings than the pipeline %q, so it reads nothing: %s. Give it the recorded values, or run `rowferry setup` with the new ones to change the pipeline",
		given.Name, strings.Join(lines, "; "))
}

// HiddenNames lists the names under which rules hide columns.
func (c *Checkpoint) HiddenNames() (names []string) {
	for _, columns := range c.Hidden() {
		names = slices.AppendSeq(names, maps.Values(columns))
	}
	slices.Sort(names)
	return names
}

// checkHidden is for format 1, which knows which columns an exclusion, mask, hash or truncation hides, and no more.
func (s *State) checkHidden(given *settings.Settings) error {
	known, patterns := s.HiddenNames(), slices.Clone(given.ColumnExcludeList)
	for _, rule := range given.ColumnRules {
		patterns = append(patterns, rule.Columns...)
	}
	if i := slices.IndexFunc(known, func(name string) bool { return !patterns.Match(name) }); i >= 0 {
		return Unrecorded("the pipeline hides %s, and no column rule here does", known[i])
	}
	if i := slices.IndexFunc(patterns, func(p settings.Pattern) bool { return !slices.ContainsFunc(known, p.Match) }); i >= 0 {
		return Unrecorded("a column rule here has %s, which the pipeline has not hidden so far", patterns[i].Text)
	}
	return nil
}

// Unrecorded is the error for settings that disagree with a state of format 1.
func Unrecorded(format string, args ...any) error {
	return settings.Errorf("the pipeline has no recorded settings yet, and this process's do not agree with its state: %s. Correct them, or run `rowferry setup` to record them", fmt.Sprintf(format, args...))
}
