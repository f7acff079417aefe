package poller

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// CheckSettings fails if the pipeline in the store was set up with other settings than these.
func CheckSettings(ctx context.Context, store Store, s *settings.Settings) error {
	current, err := NewLedger(store, s.Name).Load(ctx)
	if err != nil {
		return err
	}
	return current.CheckSettings(s)
}

// CheckReader is CheckSettings for a process that only reads the stream. Of a stream for each topic, it may name one.
func CheckReader(ctx context.Context, store Store, s *settings.Settings) error {
	current, err := NewLedger(store, s.Name).Load(ctx)
	if err != nil {
		return err
	}
	if !s.DefaultStream && strings.Contains(current.Settings["STREAM"], "{topic}") {
		current.Settings["STREAM"] = s.Record()["STREAM"]
	}
	return current.CheckSettings(s)
}

func (p *Pipeline) checkSettings(current *state.State) error {
	if p.SettingsErr != nil {
		return p.SettingsErr
	}
	return current.CheckSettings(p.Settings)
}

// admit comes before a run reads a change, or sets anything up. From then on the run has the recorded tables.
func (r *Run) admit(ctx context.Context, repartitioned bool) error {
	current := r.State()
	err := r.pipeline.checkSettings(&current)
	switch {
	case err != nil || current.Position == "":
		return err
	case current.Settings == nil:
		return r.upgrade(ctx, repartitioned)
	}
	r.useRecordedTables(&current)
	return nil
}

// useRecordedTables keeps a run with another list from taking a table on, or passing one over.
func (r *Run) useRecordedTables(current *state.State) {
	s := r.pipeline.Settings
	if !slices.ContainsFunc(current.Settings.Compare(s.Record()), settings.Difference.OfTables) {
		return
	}
	listed, excluded := current.Settings.Tables()
	var surplus []string
	for _, table := range current.Tables {
		if listed.Match(table.TableName) && (!s.Tables.Match(table.TableName) || s.TablesExclude.Match(table.TableName)) {
			surplus = append(surplus, table.String())
		}
	}
	_, missing, _ := state.Select(current.Tables, s.Tables) // An entry that is ambiguous is setup's to refuse.
	missing = slices.DeleteFunc(missing, func(entry string) bool { return slices.Contains(listed.Entries(), entry) })
	if surplus != nil {
		r.warn(fmt.Sprintf("the table %s is still captured, though ROWFERRY_TABLES no longer has it: run `rowferry setup` to stop", wording.ListSome(surplus)))
	}
	if len(missing) > 0 {
		r.warn("these tables match ROWFERRY_TABLES, but are not captured: " + wording.ListSome(missing) + ". Run `rowferry setup`")
	}
	if len(surplus)+len(missing) == 0 {
		r.warn("ROWFERRY_TABLES or ROWFERRY_TABLES_EXCLUDE is not as setup recorded it, so tables that only the new value has are not captured: run `rowferry setup`")
	}
	s.Tables, s.TablesExclude = listed, excluded
}

// outline lists the tables that the settings name, as the source has them now.
func (p *Pipeline) outline(ctx context.Context, saved state.Checkpoint) (tables []Table, topics []string, err error) {
	list := &topicList{}
	err = p.Source.CheckEvents(ctx, saved, &Output{
		Publisher: NewPublisher(list, nil), Store: p.Store, Warn: func(string) {}, Compiled: func(t Table) { tables = append(tables, t) },
	})
	if !strings.Contains(p.Settings.Stream.Target, "{topic}") {
		list.topics = []string{p.Settings.TopicPrefix}
	}
	return tables, list.topics, err
}

// HiddenColumns names the columns of the captured tables that a rule hides, without their tables.
func (p *Pipeline) HiddenColumns(ctx context.Context, saved state.Checkpoint) ([]string, error) {
	if !p.Settings.HasRules() {
		return nil, nil
	}
	tables, _, err := p.outline(ctx, saved)
	return hiddenColumns(&p.Settings.Format, tables...), err
}

func hiddenColumns(f *settings.Format, tables ...Table) []string {
	hidden := map[string]bool{}
	for _, table := range tables {
		for _, name := range table.Hidden(f) {
			hidden[name] = true
		}
	}
	return slices.Sorted(maps.Keys(hidden))
}

// Hidden names the columns that a rule hides.
func (t Table) Hidden(f *settings.Format) (names []string) {
	for _, column := range t.Columns {
		if f.Treatment(column.Qualified...).Hides() {
			names = append(names, column.Name)
		}
	}
	return names
}
