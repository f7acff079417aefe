package warehouse

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// The names of a table's notes, beside FloorNote. They are a stored format.
const (
	// shapeNote and a fingerprint hold a position, a space and the shape.
	shapeNote = "shape/"
	// textNote and a column say that it is kept as text.
	textNote = "text/"
	// unsignedNote and a column say that it holds numbers from 2^63 up.
	unsignedNote = "unsigned/"
	// excludedNote and a column that a rule has left out hold its number.
	excludedNote = "excluded/"
	// idNote holds a position, a space and the ID of the source's table, which stays through a rename.
	idNote      = "id"
	ownerNote   = "owner"
	deletesNote = "deletes"
	// inheritsNote is set before the first row with an Inherited is written.
	inheritsNote = "inherits"
	// readNote is the highest position of a snapshot's row, and sweptNote the first of the last snapshot that was swept.
	readNote, sweptNote = "read", "swept"
	// missedNote says that a snapshot was requested in place of one that never arrived.
	missedNote = "missed"
	// conflictNote is the position of a change that could not be followed. It becomes
	// startNote, below which events are passed over, once the table has been put aside.
	conflictNote, startNote = "conflict", "start"
)

const historySuffix = "__history"

// catalog knows the warehouse's tables, and evolves them.
type catalog struct {
	settings *settings.Settings
	engine   Engine
	warn     func(string)
	// store takes requests for snapshots. It is nil for verify, which makes none.
	store poller.Store
	// tables are those that are known to be as their notes say.
	tables map[settings.TableName]*table
	// created lists the source's tables that got a table here.
	created []settings.TableName

	rules *rules
	// views are the layouts that rules have made of others, by fingerprint.
	views map[string]*layout
	// shapes and tableIDs, which holds each idNote, are for parked messages.
	shapes   *decoder
	tableIDs map[settings.TableName]string
}

func newCatalog(s *settings.Settings, engine Engine, shapes poller.Store, warn func(string)) *catalog {
	return &catalog{
		settings: s, engine: engine, warn: warn, tables: map[settings.TableName]*table{}, views: map[string]*layout{}, tableIDs: map[settings.TableName]string{},
		shapes: newDecoder(s, engine, shapes, nil),
	}
}

// conflictError is a change that no table can follow.
type conflictError struct {
	error
	table    settings.TableName
	position string
}

func (e *conflictError) Unwrap() error { return e.error }

// atomically forgets what a failed transaction may have undone, and remembers a conflict beyond it.
func (c *catalog) atomically(ctx context.Context, work func() error) error {
	err := c.engine.Atomically(ctx, work)
	if err != nil {
		clear(c.tables)
	}
	if conflict, ok := errors.AsType[*conflictError](err); ok {
		return errors.Join(err, c.engine.Atomically(ctx, func() error {
			return c.engine.Note(ctx, conflict.table, map[string]string{conflictNote: conflict.position})
		}))
	}
	return err
}

func (c *catalog) locate(source settings.TableName) settings.TableName {
	if template := c.settings.WarehouseSchema; template != "" {
		return settings.TableName{Schema: strings.ReplaceAll(template, "{schema}", source.Schema), Name: source.Name}
	}
	return settings.TableName{Schema: c.engine.DefaultSchema(source.Schema), Name: source.Name}
}

// read describes a table from its notes, and changes nothing. It has no layouts if it was put aside.
func (c *catalog) read(ctx context.Context, source settings.TableName) (*table, error) {
	t := &table{source: source, Table: Table{Name: c.locate(source)}}
	notes, err := c.engine.Notes(ctx, t.Name)
	if err != nil {
		return nil, err
	}
	t.notes, t.Floor = writable(notes), notes[FloorNote]
	if known := c.tables[source]; known != nil && known.isDescribedBy(t.notes) {
		known.notes, known.Floor = t.notes, t.Floor
		return known, nil
	}
	exists, ours, err := c.engine.Look(ctx, t.Name)
	switch owner := t.notes[ownerNote]; {
	case err != nil:
		return nil, err
	// A copy of one of our tables has our columns, but no notes, which are written before a table is made.
	case exists && (!ours || t.notes[deletesNote] == ""):
		return nil, Stopf("the warehouse already has a table %s that apply did not make: rename it, or choose another place with ROWFERRY_WAREHOUSE_SCHEMA", t.Name)
	case exists && owner != "" && owner != c.owner(source):
		return nil, Stopf("the warehouse's table %s holds %s, and cannot also hold %s: keep them apart with ROWFERRY_WAREHOUSE_SCHEMA, in which {schema} stands for the source's", t.Name, owner, c.owner(source))
	}
	if t.exists, t.Soft = exists, c.settings.WarehouseSoftDeleteTables.Match(source); !exists && t.notes[ownerNote] != "" {
		return t, nil
	}
	if deletes := t.notes[deletesNote]; deletes != "" {
		t.Soft = deletes == "soft"
	}
	if err := c.readLayouts(t); err != nil {
		return nil, err
	}
	return t, c.build(t)
}

func (c *catalog) readLayouts(t *table) error {
	for name, note := range t.notes {
		if !strings.HasPrefix(name, shapeNote) {
			continue
		}
		var shape events.Shape
		position, text, _ := strings.Cut(note, " ")
		if err := json.Unmarshal([]byte(text), &shape); err != nil {
			return Stopf("the warehouse's note %s of %s is damaged: %s", name, t.Name, t.cure())
		}
		l, err := newLayout(shape, c.settings, c.engine)
		if err != nil {
			return err
		}
		t.layouts = append(t.layouts, sighting{l, position})
	}
	return nil
}

func (c *catalog) owner(source settings.TableName) string { return source.String() + c.ownerSuffix() }

func (c *catalog) ownerSuffix() string { return " of the pipeline " + c.settings.Name }

func (t *table) isDescribedBy(notes map[string]string) bool {
	for name := range notes {
		if t.notes[name] == "" && (strings.HasPrefix(name, shapeNote) || strings.HasPrefix(name, textNote) || strings.HasPrefix(name, unsignedNote)) {
			return false
		}
	}
	for name := range t.notes {
		if notes[name] == "" && strings.HasPrefix(name, shapeNote) {
			return false
		}
	}
	return notes[ownerNote] != "" && notes[startNote] == t.notes[startNote]
}

func (t *table) cure() string {
	return fmt.Sprintf("rename or drop the warehouse's table %s and any history of it, run `rowferry snapshot %s`, and apply again", t.Name, t.source)
}

func (t *table) conflict(cause error) error {
	stop := Stopf("the warehouse cannot follow %s, because %w: %s", t.source, cause, t.cure())
	return &conflictError{stop, t.Name, t.layouts[len(t.layouts)-1].position}
}

func (c *catalog) build(t *table) error {
	if len(t.layouts) == 0 {
		return nil
	}
	slices.SortFunc(t.layouts, func(a, b sighting) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(a.fingerprint, b.fingerprint))
	})
	t.Columns, t.Key = nil, nil
	if err := t.build(c.engine); err != nil {
		return t.conflict(err)
	}
	if c.settings.WarehouseHistoryTables.Match(t.source) {
		t.history = t.historyTable()
	}
	return nil
}

func (t *table) historyTable() *Table {
	history := &Table{Name: t.Name, Log: true, Key: []int{t.width}, Columns: slices.Concat(t.Columns[:t.width], []Column{
		{Name: keyColumn}, {Name: opColumn}, {Name: committedColumn, Type: Type{Kind: TimestampTZ}},
	})}
	history.Name.Name += historySuffix
	return history
}

// open returns a table, and the changes as it can hold them. Without a change from its start on, it may have no layouts.
func (c *catalog) open(ctx context.Context, source settings.TableName, changes []change) (*table, []change, error) {
	t, err := c.read(ctx, source)
	if err == nil && !t.exists && t.notes[ownerNote] != "" {
		err = c.restart(ctx, t)
	}
	if err != nil {
		return nil, nil, err
	}
	changes, reread, err := c.conceal(ctx, t, changes)
	if err == nil && reread {
		t, err = c.read(ctx, source)
	}
	if err != nil {
		return nil, nil, err
	}
	return t, changes, c.extend(ctx, t, changes)
}

// extend makes or alters a table for these changes.
func (c *catalog) extend(ctx context.Context, t *table, changes []change) error {
	source := t.source
	if t.Soft != c.settings.WarehouseSoftDeleteTables.Match(source) {
		return Stopf("the warehouse's table %s was made with %s deletes: set ROWFERRY_WAREHOUSE_SOFT_DELETE_TABLES as it was, or %s", t.Name, t.notes[deletesNote], t.cure())
	}
	before, notes := slices.Clone(t.layouts), c.news(t, changes)
	if len(t.layouts) == 0 || len(notes) == 0 && c.tables[source] == t {
		return nil
	}
	notes[deletesNote] = map[bool]string{false: "hard", true: "soft"}[t.Soft]
	maps.Copy(t.notes, notes)
	if err := c.build(t); err != nil {
		return err
	}
	c.advise(ctx, t, before)
	// Without transactions a kill may come between these. The shapes are first, so that no later
	// process writes a row without knowing every column. The owner is last: it says that the table was made.
	if err := c.engine.Note(ctx, t.Name, notes); err != nil {
		return err
	}
	if err := c.ensure(ctx, t); err != nil {
		return err
	}
	if err := c.note(ctx, t, ownerNote, c.owner(source)); err != nil {
		return err
	}
	if !t.exists {
		c.created = append(c.created, source)
	}
	t.exists, c.tables[source] = true, t
	return nil
}

// restart lets a table that was put aside begin again, from the change that it could not follow.
func (c *catalog) restart(ctx context.Context, t *table) error {
	lasting := map[string]string{FloorNote: t.Floor, sweptNote: t.notes[sweptNote], startNote: max(t.notes[startNote], t.notes[conflictNote])}
	if err := c.engine.Note(ctx, t.Name, lasting); err != nil {
		return err
	}
	t.notes = lasting
	c.warn(fmt.Sprintf("the warehouse's table %s is gone, and the new one is whole only after `rowferry snapshot %s`", t.Name, t.source))
	return c.engine.Forget(ctx, t.Name, slices.Collect(maps.Keys(lasting))...)
}

// news adds the layouts that are new to the table, and returns the notes that it lacks.
func (c *catalog) news(t *table, changes []change) map[string]string {
	notes, lowest := map[string]string{}, map[*layout]string{}
	start := t.notes[startNote]
	for i := range changes {
		if known, ok := lowest[changes[i].layout]; changes[i].position >= start && (!ok || changes[i].position < known) {
			lowest[changes[i].layout] = changes[i].position
		}
	}
	for l, position := range lowest {
		t.noteUnsigned(l, changes, notes)
		if name := shapeNote + l.fingerprint; t.notes[name] == "" && notes[name] == "" {
			shape, _ := json.Marshal(l.Shape) // It has a fingerprint, so it has JSON.
			notes[name], t.layouts = position+" "+string(shape), append(t.layouts, sighting{l, position})
		}
	}
	for _, l := range t.layouts {
		for i := 0; i < len(l.fields) && len(c.settings.WarehouseTextColumns) > 0; i++ {
			if name := l.fields[i].Name; t.notes[textNote+name] == "" && c.settings.WarehouseTextColumns.Match(l.Schema+"."+l.Table+"."+name) {
				notes[textNote+name] = "yes"
			}
		}
	}
	return notes
}

func (c *catalog) ensure(ctx context.Context, t *table) error {
	err := c.engine.Ensure(ctx, &t.Table)
	if refusal, ok := errors.AsType[*RefusedError](err); ok {
		return t.conflict(refusal)
	}
	if err != nil || t.history == nil {
		return err
	}
	exists, ours, err := c.engine.Look(ctx, t.history.Name)
	if err != nil {
		return err
	}
	notes, err := c.engine.Notes(ctx, t.history.Name)
	if err == nil && exists && (!ours || notes[ownerNote] != "") {
		err = Stopf("the warehouse already has a table %s that is not the history of %s: rename it", t.history.Name, t.source)
	}
	if err != nil {
		return err
	}
	return c.engine.Ensure(ctx, t.history)
}

// note saves one if it is higher than what the table has.
func (c *catalog) note(ctx context.Context, t *table, name, value string) error {
	if value <= t.notes[name] {
		return nil
	}
	t.notes[name] = value
	return c.engine.Note(ctx, t.Name, map[string]string{name: value})
}

// purge deletes the rows below a position, and keeps out those that come later.
func (c *catalog) purge(ctx context.Context, t *table, floor string) error {
	if err := c.note(ctx, t, FloorNote, floor); err != nil {
		return err
	}
	t.Floor = t.notes[FloorNote]
	return c.engine.Purge(ctx, &t.Table)
}
