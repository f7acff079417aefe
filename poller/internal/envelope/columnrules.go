package envelope

import (
	"fmt"
	"maps"
	"slices"

	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// ruleLists names every list of column patterns.
func (e *Encoder) ruleLists() map[string]settings.Patterns {
	lists := map[string]settings.Patterns{
		settings.Prefix + "COLUMN_INCLUDE_LIST": e.settings.ColumnIncludeList,
		settings.Prefix + "COLUMN_EXCLUDE_LIST": e.settings.ColumnExcludeList,
	}
	for _, rule := range e.settings.ColumnRules {
		lists[rule.Setting] = slices.Concat(lists[rule.Setting], rule.Columns)
	}
	return lists
}

// HasRules reports whether any setting chooses or hides columns.
func (e *Encoder) HasRules() bool { return e.settings.HasRules() }

// Hides reports whether a rule leaves out, masks, hashes or shortens the column with this qualified name.
func (e *Encoder) Hides(name string) bool { return e.Strictest(name) != "" }

// Strictest returns the first of these qualified names whose rule hides most, or "" if none has a rule.
func (e *Encoder) Strictest(names ...string) string {
	rules := settings.Format{ColumnExcludeList: e.settings.ColumnExcludeList, ColumnRules: e.settings.ColumnRules}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return name == "" })
	if strictest := rules.Treatment(names...); strictest.Hides() {
		return names[slices.IndexFunc(names, func(name string) bool { return rules.Treatment(name) == strictest })]
	}
	return ""
}

// CheckRules fails if a pattern matches no column, since it may be a misspelling of one
// that is then published. A former name of a column that a rule hid is only worth a warning.
func (e *Encoder) CheckRules(present, former []string) error {
	lists := e.ruleLists()
	for _, setting := range slices.Sorted(maps.Keys(lists)) {
		for _, pattern := range lists[setting] {
			switch {
			case slices.ContainsFunc(present, pattern.Match):
			case slices.ContainsFunc(former, pattern.Match):
				e.out.Warn(fmt.Sprintf("%s has %s, a column that was renamed or dropped. The rule still applies to it; update the rule once the pipeline has caught up", setting, pattern.Text))
			case len(present) == 0:
				return settings.Errorf("%s has %s, but no table is captured", setting, pattern.Text)
			default:
				return settings.Errorf("%s has %s, which matches no column of a captured table: write a regular expression for all of schema.table.column, such as %s",
					setting, pattern.Text, settings.Nearest(pattern.Text, present))
			}
		}
	}
	return nil
}

// CheckTableLists fails if a setting that picks among the captured tables names another.
func (e *Encoder) CheckTableLists(captured []settings.TableName) error {
	s := e.settings
	for setting, list := range map[string]settings.TableList{"UNWRAP_TABLES": s.UnwrapTables, "UNWRAP_TABLES_EXCLUDE": s.UnwrapTablesExclude, "OUTBOX_TABLES": s.OutboxTables} {
		selection, err := list.Select(captured)
		if err != nil {
			return err
		}
		if len(selection.Unmatched) > 0 {
			return settings.Errorf("%s%s has %s, which is not a captured table: correct it, or add it to %[1]sTABLES", settings.Prefix, setting, selection.Unmatched[0])
		}
	}
	return nil
}

// treat decides what the rules do to a column, in any format. It fails if that would show a key, or merge two.
func (e *Encoder) treat(d *Definition, column *Column, inKey bool) (t settings.Treatment, err error) {
	names := d.names(column)
	if t = e.settings.Treatment(names...); t.Excluded {
		if inKey {
			err = settings.Errorf("%s is left out by ROWFERRY_COLUMN_INCLUDE_LIST or _EXCLUDE_LIST, but it is part of the key, which would show it: publish it, hash it, or choose another key with ROWFERRY_MESSAGE_KEY_COLUMNS", names[0])
		}
		return t, err
	}
	if !inKey && !e.settings.Treatment(names[0]).Hides() && slices.ContainsFunc(column.Sources, func(source Source) bool { return e.Strictest(source.Qualified...) != "" }) {
		return settings.Treatment{Excluded: true}, nil
	}
	if suspect := e.Strictest(slices.Concat(names, column.Suspects)...); suspect != "" && !slices.Contains(names, suspect) {
		if !inKey {
			e.out.Warn(fmt.Sprintf("the log has changes with the column %s, which may be the hidden %s under another name, so their events leave it out: if the table still has it, take a snapshot", names[0], suspect))
			return settings.Treatment{Excluded: true}, nil
		}
		// No other rule can have applied to a column of the key.
		if other := (&settings.Format{ColumnRules: e.settings.ColumnRules}).Treatment(column.Suspects...); other.Rule != nil && other.Rule.Kind == settings.Hash {
			t = other
		}
	}
	switch rule := t.Rule; {
	case rule == nil:
	case rule.Kind == settings.Truncate && column.Codec.Class == values.Other:
		err = settings.Errorf("%s matches %s, but cannot apply to its type, %s: narrow the rule, mask or hash the column, or leave it out with ROWFERRY_COLUMN_EXCLUDE_LIST", rule.Setting, names[0], column.Type)
	case inKey && rule.Kind != settings.Hash:
		err = settings.Errorf("%s matches %s, which is part of the key, so different rows would get the same key: hash it instead", rule.Setting, names[0])
	}
	return t, err
}

// Hidden holds, by table and column number, the name under which a rule hid a column.
type Hidden = map[string]map[int]string

// TrackHidden fails if a column rule matches nothing. It returns the successor of earlier, so that a
// column stays hidden when it or its table is renamed. now gives a table's present name and its
// columns by their numbers, which are none if it was dropped.
func (e *Encoder) TrackHidden(tables []state.Table, earlier Hidden, now func(id string) (settings.TableName, map[int]string)) (Hidden, error) {
	var present, former []string
	hidden := Hidden{}
	for _, captured := range tables {
		names := map[int]string{}
		maps.Copy(names, earlier[captured.ID])
		maps.DeleteFunc(names, func(_ int, name string) bool { return !e.Hides(name) })
		table, columns := now(captured.ID)
		for _, number := range slices.Sorted(maps.Keys(columns)) {
			name, recorded := Qualify(table, columns[number]), Qualify(captured.TableName, columns[number])
			present, former = append(present, name), append(former, recorded)
			if strictest := e.Strictest(name, recorded, names[number]); strictest != "" {
				names[number] = strictest
			}
		}
		if len(names) > 0 {
			hidden[captured.ID], former = names, slices.AppendSeq(former, maps.Values(names))
		}
	}
	if err := e.CheckRules(present, former); err != nil {
		return nil, err
	}
	return hidden, nil
}
