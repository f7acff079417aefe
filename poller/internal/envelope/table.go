package envelope

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/shared/settings"
)

// Definition is a table as it was when a change was made.
type Definition struct {
	Name settings.TableName
	// Aliases are other names that it has or had. Settings follow a table through a rename.
	Aliases []settings.TableName
	Columns []Column
	// Key holds indexes of Columns, in the key's order.
	Key []int
}

// Column is one of a Definition.
type Column struct {
	Name string
	// PresentName is empty if it was dropped, or the source cannot tell.
	PresentName string
	// Aliases are other qualified names that it has or had. Rules follow a column through a rename.
	Aliases []string
	// Suspects are those of hidden columns that it may be, where the source cannot tell.
	Suspects []string
	Type     string
	Codec    *values.Codec
	Nullable bool
	// Logged says that a delete carries its value.
	Logged bool
	// Number stays through a rename, or is zero. Default is the text that the rows from before
	// the column have, and nil for NULL or with DefaultUnknown.
	Number         int
	Default        []byte
	DefaultUnknown bool
}

// Qualify gives the name that column rules match.
func Qualify(table settings.TableName, column string) string {
	return table.Schema + "." + table.Name + "." + column
}

func (d *Definition) listedIn(list settings.TableList) bool {
	return list.Match(d.Name) || slices.ContainsFunc(d.Aliases, list.Match)
}

// Table is a Definition made ready for encoding.
type Table struct {
	Name  settings.TableName
	Topic string

	fields, key []field
	form        form
	keyOpening  []byte

	// unsaved is its shape, until its first event.
	unsaved                           *events.Shape
	schemaJSON, nameJSON, versionJSON []byte
}

// field writes one column into a row or a key.
type field struct {
	name   string
	column int
	label  []byte
	// schema is nil once its table is compiled.
	schema *values.Schema
	append func(dst, text []byte) ([]byte, error)
	// reads is false for a mask, which writes the same whatever the value.
	reads bool
	// hash is the HashName of its rule, or empty.
	hash string
	// The JSON for NULL, for a value that the log's old row lacks, and for an unavailable one.
	null, filler, unavailable []byte
}

// Compile applies the settings to a table. It fails if one cannot be honoured.
func (e *Encoder) Compile(d Definition) (*Table, error) {
	s := e.settings
	t := &Table{
		Name: d.Name, Topic: s.Topic(append([]string{s.TopicPrefix}, e.fullName(d.Name)...)...),
		schemaJSON: quote(d.Name.Schema), nameJSON: quote(d.Name.Name),
		unsaved: &events.Shape{Schema: d.Name.Schema, Table: d.Name.Name, Key: []string{}, Connector: unquote(e.source.slots[slotConnector])},
	}
	key, err := e.keyOf(&d)
	if err != nil {
		return nil, err
	}
	t.key, t.fields = make([]field, len(key)), make([]field, 0, len(d.Columns))
	for i, column := range d.Columns {
		place := slices.Index(key, i)
		f, published, err := e.compileColumn(&d, i, place >= 0)
		if err != nil {
			return nil, err
		}
		if !published {
			continue
		}
		if place >= 0 {
			t.key[place] = f
			t.key[place].label = label(f.name, place == 0)
		}
		f.label = label(f.name, len(t.fields) == 0)
		t.fields = append(t.fields, f)
		t.unsaved.Columns = append(t.unsaved.Columns, e.describe(&column, &f))
	}
	for _, f := range t.key {
		t.unsaved.Key = append(t.unsaved.Key, f.name)
	}
	t.versionJSON = quote(t.unsaved.Fingerprint())
	t.keyOpening = wrapper(*s.KeySchemasEnable, new(structOf(t.Topic+".Key", schemasOf(t.key)...)))

	switch {
	case d.listedIn(s.OutboxTables):
		t.form, err = e.compileOutbox(t)
	case d.listedIn(s.UnwrapTables) && !d.listedIn(s.UnwrapTablesExclude):
		t.form, err = e.compileFlat(t)
	default:
		t.form = &whole{wrapper(s.SchemasEnable, new(e.envelopeSchema(t)))}
	}
	for _, fields := range [][]field{t.fields, t.key} {
		for i := range fields {
			fields[i].schema = nil
		}
	}
	return t, err
}

// describe gives a column as consumers see it, after its rule.
func (e *Encoder) describe(column *Column, f *field) events.Column {
	connect := *f.schema
	connect.Field = ""
	c := events.Column{Name: column.Name, Type: column.Type, Nullable: connect.Optional, Connect: marshal(connect), Number: column.Number, DefaultUnknown: column.DefaultUnknown, Hash: f.hash}
	if !f.reads {
		c.Default, c.DefaultUnknown = f.null, false
	} else if column.Default != nil {
		var err error
		if c.Default, err = f.append(nil, column.Default); err != nil {
			c.Default, c.DefaultUnknown = nil, true
		}
	}
	if f.reads && string(f.unavailable) != "null" {
		c.Unavailable = f.unavailable
	}
	if column.Codec.Class == values.Binary && connect.Type == "string" && f.hash == "" {
		c.Encoding = e.settings.BinaryHandlingMode
	}
	return c
}

func (e *Encoder) fullName(table settings.TableName) []string {
	return append(slices.Clone(e.database), table.Schema, table.Name)
}

// KeyColumns returns the indexes of the columns that the table's events have as their key.
func (t *Table) KeyColumns() (columns []int) {
	for _, f := range t.key {
		columns = append(columns, f.column)
	}
	return columns
}

// Reads reports whether a column's value shows in the table's events.
func (t *Table) Reads(column int) bool {
	return slices.ContainsFunc(t.fields, func(f field) bool { return f.column == column && f.reads })
}

// Routed reports whether the table's rows choose their own topics.
func (t *Table) Routed() bool {
	switch form := t.form.(type) {
	case *outbox:
		return true
	case *flat:
		return form.route != nil
	}
	return false
}

// Keyed reports whether the table's events have a key.
func (t *Table) Keyed() bool { return len(t.key) > 0 }

func (e *Encoder) keyOf(d *Definition) ([]int, error) {
	var key []int
	for _, rule := range e.settings.MessageKeyColumns {
		if !slices.ContainsFunc(append(slices.Clone(d.Aliases), d.Name), func(n settings.TableName) bool { return rule.Table.Match(n.Schema + "." + n.Name) }) {
			continue
		}
		for _, pattern := range rule.Columns {
			named := func(c Column) bool { return pattern.Match(c.Name) }
			if !slices.ContainsFunc(d.Columns, named) {
				named = func(c Column) bool { return c.PresentName != "" && pattern.Match(c.PresentName) }
			}
			if !slices.ContainsFunc(d.Columns, named) {
				e.out.Warn(fmt.Sprintf("ROWFERRY_MESSAGE_KEY_COLUMNS has %s, which matches no column of %s, so the key is made without it: correct the column, or narrow the table", pattern.Text, d.Name))
			}
			for i, column := range d.Columns {
				if named(column) && !slices.Contains(key, i) {
					key = append(key, i)
				}
			}
		}
	}
	if len(key) == 0 {
		return d.Key, nil
	}
	for _, i := range key {
		if !d.Columns[i].Logged {
			return nil, settings.Errorf("ROWFERRY_MESSAGE_KEY_COLUMNS puts %s in the key, but the log does not hold its old values, so a delete would get the wrong key: "+
				"give the table REPLICA IDENTITY FULL, and use the setting once the pipeline has caught up", Qualify(d.Name, d.Columns[i].Name))
		}
	}
	return key, nil
}

func appendRow(dst []byte, fields []field, row []Value, partial bool) (_ []byte, err error) {
	if row == nil {
		return append(dst, "null"...), nil
	}
	dst = append(dst, '{')
	for i := range fields {
		f := &fields[i]
		// This is appendValue written out, since the compiler does not inline it and it runs for every value.
		if dst = append(dst, f.label...); row[f.column].Kind != Present {
			dst = append(dst, f.absent(row[f.column].Kind, partial)...)
		} else if dst, err = f.append(dst, row[f.column].Text); err != nil {
			return nil, f.failed(err)
		}
	}
	return append(dst, '}'), nil
}

func (f *field) appendValue(dst []byte, row []Value, partial bool) (_ []byte, err error) {
	if row[f.column].Kind != Present {
		return append(dst, f.absent(row[f.column].Kind, partial)...), nil
	}
	if dst, err = f.append(dst, row[f.column].Text); err != nil {
		return nil, f.failed(err)
	}
	return dst, nil
}

func (f *field) absent(kind Kind, partial bool) []byte {
	switch {
	case kind == Unavailable:
		return f.unavailable
	case partial:
		return f.filler
	}
	return f.null
}

func (f *field) failed(err error) error { return fmt.Errorf("column %q: %w", f.name, err) }

// find returns the published column that a setting names.
func (t *Table) find(setting, name string) (*field, error) {
	for _, same := range []func(a, b string) bool{func(a, b string) bool { return a == b }, strings.EqualFold} {
		if i := slices.IndexFunc(t.fields, func(f field) bool { return same(f.name, name) }); i >= 0 {
			return &t.fields[i], nil
		}
	}
	return nil, settings.Errorf("%s%s names the column %q, which %s does not publish: name one that it does", settings.Prefix, setting, name, t.Name)
}

// saveShape comes before a shape's first event reaches the stream, so that a consumer can always look it up.
// A log may hold the first changes of many tables, whose saves go on side by side.
func (e *Encoder) saveShape(ctx context.Context, ev *event) error {
	t := ev.table
	shape := t.unsaved
	save := func(ctx context.Context) error {
		if err := e.out.SaveShape(ctx, unquote(t.versionJSON), marshal(shape)); err != nil {
			return fmt.Errorf("saving the shape of %s: %w", t.Name, err)
		}
		return nil
	}
	var err error
	if ev.op == Read {
		err = save(ctx)
	} else {
		err = e.out.Sink.SendAfter(ctx, save)
	}
	if err == nil {
		t.unsaved = nil
	}
	return err
}
