package merge

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/warehouse"

	encoder "github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// erasedParameter marks, in a noted shape, a column whose values were removed. It is a stored format.
const erasedParameter = "erased"

// published says what a rule made of a field's values when its events were written.
type published struct {
	masked, hashed, erased bool
	// length is the most characters that a value has, or -1.
	length int
}

func publishedAs(column events.Column, schema *values.Schema) published {
	p := published{erased: schema.Parameters[erasedParameter] != "", length: -1}
	if length, err := strconv.Atoi(schema.Parameters["truncateLength"]); err == nil {
		p.length = length
	}
	if schema.Parameters["masked"] != "" {
		// A mask's one value is also its default. The first release's shapes tell a hash by nothing else.
		p.masked = string(column.Default) == "null" || column.Default != nil && len(bytes.Trim(column.Default, `"*`)) == 0
		p.hashed = !p.masked
	}
	return p
}

// rules are the pipeline's present column rules, with what its state knows of renames.
type rules struct {
	*settings.Format
	// recorded says that they are the pipeline's. Otherwise they may be a mistake, and nothing may be erased for them.
	recorded bool
	hidden   map[string]map[int]string
	ids      map[settings.TableName]string
	names    map[string]settings.TableName
	// firstHashes and hashes are the recorded hash rules, before any change and now.
	firstHashes, hashes *settings.Format
}

// UseRules takes up what the state knows of the rules, and reports whether it has recorded them.
func (c *Catalog) UseRules(current *state.State) (recorded bool) {
	s := c.settings
	r := &rules{Format: &s.Format, hidden: current.Hidden(), ids: map[settings.TableName]string{}, names: map[string]settings.TableName{}}
	r.recorded = current.Settings != nil && !slices.ContainsFunc(current.Settings.Compare(s.Record()), func(d settings.Difference) bool { return !d.OfTables() })
	r.firstHashes, r.hashes = current.FirstHashes.Format(), current.Settings.Hashes().Format()
	for _, table := range current.Present() {
		r.ids[table.TableName], r.names[table.ID] = table.ID, table.TableName
	}
	c.rules = r
	return r.recorded
}

// tableRules are the rules as they concern one table of the warehouse.
type tableRules struct {
	*rules
	// id is that of the source's table that its rows came from, or empty if that is in doubt.
	id string
	// captured says that a snapshot can fill it again.
	captured, soft bool
	layouts        []shapeVersion
}

func (r *rules) of(source settings.TableName, notes map[string]string, layouts []shapeVersion) *tableRules {
	t := &tableRules{rules: r, id: r.ids[source], captured: r.ids[source] != "", soft: notes[deletesNote] == "soft", layouts: layouts}
	if _, noted, _ := strings.Cut(notes[idNote], " "); !t.captured {
		t.id = noted
	} else if noted != "" && noted != t.id {
		t.id = "" // Another table has taken the name, and has numbers of its own.
	}
	return t
}

// treatment must never hide more of a column than the poller does, or no snapshot could fill that.
func (t *tableRules) treatment(l shapeVersion, f *field) (settings.Treatment, []string) {
	treatment, names := t.byRule(l, f)
	if t.leavesOut(l, f) || t.derivesFromHidden(l, f) {
		treatment = settings.Treatment{Excluded: true}
	}
	return treatment, names
}

// byRule leaves the include list aside.
func (t *tableRules) byRule(l shapeVersion, f *field) (_ settings.Treatment, names []string) {
	names = []string{encoder.Qualify(l.Source, f.Name)}
	if present, ok := t.names[t.id]; ok && present != l.Source {
		names = append(names, encoder.Qualify(present, f.Name))
	}
	if name := t.hidden[t.id][f.Number]; name != "" && !t.isRenumbered(l, f) {
		names = append(names, name)
	}
	format := settings.Format{ColumnExcludeList: t.ColumnExcludeList, ColumnRules: t.ColumnRules}
	return format.Treatment(names...), names
}

// derivesFromHidden reports whether a generated column would give away what a rule hides of another.
func (t *tableRules) derivesFromHidden(l shapeVersion, f *field) bool {
	sources := f.GeneratedFrom
	for _, other := range t.layouts { // The shapes of early releases do not tell.
		if at := other.field(f.Name); at >= 0 && sources == nil && other.fields[at].Number == f.Number {
			sources = other.fields[at].GeneratedFrom
		}
	}
	return !f.key && slices.ContainsFunc(sources, func(name string) bool {
		source := field{Column: &events.Column{Name: name}}
		if at := l.field(name); at >= 0 {
			source.Number = l.fields[at].Number
		}
		treatment, _ := t.byRule(l, &source)
		return treatment.Hides()
	})
}

// isRenumbered reports whether a copy of the table has since given the column another number. A new column's would be higher than all.
func (t *tableRules) isRenumbered(l shapeVersion, f *field) bool {
	return slices.ContainsFunc(t.layouts, func(later shapeVersion) bool {
		at := later.field(f.Name)
		return later.position > l.position && at >= 0 && later.fields[at].Number != f.Number &&
			slices.ContainsFunc(l.fields, func(other field) bool { return other.Number >= later.fields[at].Number })
	})
}

// leavesOut applies the include list, which says nothing of a table that is not captured, or that it knows by another name.
func (t *tableRules) leavesOut(l shapeVersion, f *field) bool {
	if len(t.ColumnIncludeList) == 0 || !t.captured || f.key {
		return false
	}
	included := func(f field) bool { return t.ColumnIncludeList.Match(encoder.Qualify(l.Source, f.Name)) }
	return !included(*f) && slices.ContainsFunc(l.fields, included) && !slices.ContainsFunc(t.layouts, func(other shapeVersion) bool {
		return f.Number != 0 && slices.ContainsFunc(other.fields, func(twin field) bool { return twin.Number == f.Number && included(twin) })
	})
}

// action is what becomes of a field's values in the warehouse.
type action int

const (
	kept action = iota
	erased
	// erasedAsText is for a column that is to hold hashes.
	erasedAsText
	dropped
)

func (t *tableRules) action(l shapeVersion, f *field) action {
	treatment, names := t.treatment(l, f)
	switch rule := treatment.Rule; {
	case treatment.Excluded && !f.key:
		return dropped
	case f.erased:
		return kept
	case treatment.Excluded:
		return erasedAsText
	case rule == nil:
		if t.isSuperseded(l, f) {
			return erasedAsText
		}
	case rule.Kind == settings.Hash:
		if current := f.hashed && t.isHashOf(f, rule, names); !current && (!f.masked || f.logical.Kind != warehouse.Text) {
			return erasedAsText
		}
	case f.masked, rule.Kind == settings.Truncate && (f.hashed || 0 <= f.length && f.length <= rule.Length):
	case f.key, f.hashed:
		return erasedAsText
	default:
		return erased
	}
	return kept
}

// isHashOf takes the hashes of a shape that does not name them for those of the rule that was recorded first.
func (t *tableRules) isHashOf(f *field, rule *settings.ColumnRule, names []string) bool {
	if f.Hash != "" {
		return f.Hash == encoder.HashName(rule)
	}
	first := t.firstHashes.Treatment(names...)
	return !first.Hides() || first.Same(t.hashes.Treatment(names...))
}

// isSuperseded is for hashes that no rule accounts for. They go once later events have others, or values that cannot stand beside them.
func (t *tableRules) isSuperseded(l shapeVersion, f *field) bool {
	// Without their hashed key, soft-deleted rows would have none of the revealed type.
	if !f.hashed || f.key && (t.soft || !t.captured) {
		return false
	}
	return slices.ContainsFunc(t.layouts, func(later shapeVersion) bool {
		at := later.field(f.Name)
		if at < 0 || later.position <= l.position {
			return false
		}
		now := &later.fields[at]
		if now.hashed {
			return f.Hash != "" && now.Hash != "" && now.Hash != f.Hash
		}
		return !now.erased && (f.key || now.logical != f.logical)
	})
}

// actions is nil if every field is kept.
func (t *tableRules) actions(l shapeVersion) (actions []action) {
	for i := range l.fields {
		if own := t.action(l, &l.fields[i]); own != kept {
			if actions == nil {
				actions = make([]action, len(l.fields))
			}
			actions[i] = own
		}
	}
	return actions
}

// exposes reports whether a noted shape shows what the rules hide.
func (t *tableRules) exposes(layouts []shapeVersion) bool {
	return slices.ContainsFunc(layouts, func(l shapeVersion) bool { return t.actions(l) != nil })
}

// without gives a layout's shape less what the rules hide, defaults included.
func (l *Layout) without(actions []action) events.Shape {
	shape := l.Shape
	shape.Columns = nil
	for i, column := range l.Columns {
		if actions[i] == erased || actions[i] == erasedAsText {
			schema := values.Schema{Type: "string"}
			column = events.Column{Name: column.Name, Type: "text", Nullable: true, Number: column.Number, GeneratedFrom: column.GeneratedFrom}
			if f := &l.fields[i]; actions[i] == erased {
				column.Type, column.Encoding = f.Type, f.Encoding
				_ = json.Unmarshal(f.Connect, &schema) // newLayout has read it.
			}
			schema.Parameters = Writable(schema.Parameters)
			delete(schema.Parameters, "masked")
			schema.Parameters[erasedParameter] = "true"
			column.Connect, _ = json.Marshal(schema)
		}
		if actions[i] != dropped {
			shape.Columns = append(shape.Columns, column)
		}
	}
	return shape
}
