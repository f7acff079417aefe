package conformance

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// EngineHarness is a new, empty warehouse.
type EngineHarness struct {
	// Open gives another connection to it.
	Open func() warehouse.Engine
	// Transactional says that Atomically undoes work that fails.
	Transactional bool
}

// RunEngine runs the suite, with a new harness for each test.
func RunEngine(t *testing.T, newHarness func(*testing.T) EngineHarness) {
	for name, test := range map[string]func(*engineTest){
		"TheGreaterNoteStays":              theGreaterNoteStays,
		"KeepsEachPipelinesCursors":        keepsEachPipelinesCursors,
		"ParksAMessageOnce":                parksAMessageOnce,
		"TheHigherPositionWins":            theHigherPositionWins,
		"PurgesBelowTheFloor":              purgesBelowTheFloor,
		"AddsAndWidensColumns":             addsAndWidensColumns,
		"KeepsAValueOrRefusesIt":           keepsAValueOrRefusesIt,
		"ErasesOnlyWhatIsNotAllowed":       erasesOnlyWhatIsNotAllowed,
		"ErasesKeysAndKeepsTheDeletedRows": erasesKeysAndKeepsTheDeletedRows,
		"FailedWorkReturnsItsError":        failedWorkReturnsItsError,
		"ExpiresOnlyOldDeletions":          withOptional(expiresOnlyOldDeletions),
		"SweepsOnlyItsPart":                withOptional(sweepsOnlyItsPart),
		"ReplacesATableWithAnother":        withOptional(replacesATableWithAnother),
		"WorkTogetherReadsItsOwnChanges":   withOptional(workTogetherReadsItsOwnChanges),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHarness(t)
			et := &engineTest{T: t, EngineHarness: h, writer: h.Open(), reader: h.Open()}
			defer et.writer.Close()
			defer et.reader.Close()
			et.table = &warehouse.Table{Name: settings.TableName{Schema: et.writer.DefaultSchema("public"), Name: "t"}, Key: []int{0}, Columns: []warehouse.Column{{Name: "id"}, {Name: "v"}}}
			et.expect("the notes before Prepare", et.notes(et.table.Name), "map[]")
			et.expect("the cursors before Prepare", et.cursors("p"), "map[]")
			testbed.Must(t, errors.Join(et.writer.Prepare(t.Context()), et.writer.Prepare(t.Context())))
			test(et)
		})
	}
}

// engineTest reads through another connection than it writes with, so it sees only what is durable.
type engineTest struct {
	*testing.T
	EngineHarness
	writer, reader warehouse.Engine
	table          *warehouse.Table
}

// change does work twice, since a kill may make any of it be repeated.
func (t *engineTest) change(work func() error) {
	t.Helper()
	for range 2 {
		testbed.Must(t, t.writer.Atomically(t.Context(), work))
	}
}

func (t *engineTest) expect(what string, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Fatalf("%s:\ngot  %v\nwant %s", what, got, want)
	}
}

func (t *engineTest) notes(table settings.TableName) map[string]string {
	t.Helper()
	notes, err := t.reader.Notes(t.Context(), table)
	testbed.Must(t, err)
	return notes
}

func (t *engineTest) cursors(pipeline string) map[string]string {
	t.Helper()
	cursors, err := t.reader.Cursors(t.Context(), pipeline)
	testbed.Must(t, err)
	return cursors
}

func (t *engineTest) ensure() {
	t.Helper()
	t.change(func() error { return t.writer.Ensure(t.Context(), t.table) })
}

// parseRows reads rows as in "10 a x, 20 b - deleted": a position and the values, where - is NULL.
func parseRows(text string) (rows []*warehouse.Row) {
	for line := range strings.SplitSeq(text, ", ") {
		line, deleted := strings.CutSuffix(line, " deleted")
		fields := strings.Split(line, " ")
		row := &warehouse.Row{Position: fields[0], Deleted: deleted, Values: make([][]byte, len(fields)-1)}
		for i, value := range fields[1:] {
			if value != "-" {
				row.Values[i] = []byte(value)
			}
		}
		rows = append(rows, row)
	}
	return rows
}

func (t *engineTest) write(rows string) {
	t.Helper()
	t.change(func() error { return t.writer.Write(t.Context(), t.table, parseRows(rows)) })
}

// expectRows takes them as parseRows does, sorted. A deletion that a later row has replaced does not count.
func (t *engineTest) expectRows(query warehouse.Query, want string) {
	t.Helper()
	newest := map[string]string{}
	testbed.Must(t, t.reader.Select(t.Context(), t.table, query, func(row *warehouse.Row) error {
		line := row.Position
		for _, value := range row.Values {
			if value == nil {
				value = []byte("-")
			}
			line += " " + string(value)
		}
		if row.Deleted {
			line += " deleted"
		}
		key := string(row.Values[0])
		if newest[key] != "" && query.Keys == nil {
			t.Errorf("the key %s came twice", key)
		}
		newest[key] = max(newest[key], line+row.Inherited)
		return nil
	}))
	t.expect("the rows", strings.Join(slices.Sorted(maps.Values(newest)), ", "), want)
}

func byKeys(keys ...string) (query warehouse.Query) {
	for _, key := range keys {
		query.Keys = append(query.Keys, [][]byte{[]byte(key)})
	}
	return query
}

func theGreaterNoteStays(t *engineTest) {
	own, other := t.table.Name, settings.TableName{Schema: t.table.Name.Schema, Name: "u"}
	for _, notes := range []map[string]string{{"a": "2", "b": "Z", "c": "'\\\t"}, {"a": "10", "b": "a"}} {
		t.change(func() error {
			return errors.Join(t.writer.Note(t.Context(), own, notes), t.writer.Note(t.Context(), other, notes))
		})
	}
	t.expect("the notes", t.notes(own), "map[a:2 b:a c:'\\\t]")
	t.change(func() error {
		return errors.Join(t.writer.DeleteNotes(t.Context(), own, []string{"c", "absent"}), t.writer.Forget(t.Context(), other, "b"))
	})
	all := map[string]map[string]string{}
	testbed.Must(t, t.reader.AllNotes(t.Context(), func(table settings.TableName, notes map[string]string) error {
		all[table.Name] = notes
		return nil
	}))
	t.expect("all notes", all, "map[t:map[a:2 b:a] u:map[b:a]]")
}

func keepsEachPipelinesCursors(t *engineTest) {
	save := func(pipeline string, cursors map[string]string) {
		t.change(func() error { return t.writer.SaveCursors(t.Context(), pipeline, cursors) })
	}
	save("p", map[string]string{"a": "9", "b": "9"})
	save("q", map[string]string{"a": "5"})
	save("p", map[string]string{"a": "1"})
	save("p", map[string]string{})
	t.expect("the cursors", fmt.Sprint(t.cursors("p"), t.cursors("q")), "map[a:1 b:9] map[a:5]")
}

func parksAMessageOnce(t *engineTest) {
	messages := []warehouse.Parked{
		{Pipeline: "p", Shard: "s", Offset: "1", Reason: "bad", Message: []byte("\x00\xff\n")},
		{Pipeline: "p", Shard: "s", Offset: "1", Reason: "bad", Message: []byte("redacted")},
		{Pipeline: "q", Shard: "s", Offset: "1", Reason: "bad", Message: []byte("other")},
	}
	parked := func() (all []string) {
		testbed.Must(t, t.reader.Parked(t.Context(), "p", func(m warehouse.Parked) error {
			all = append(all, fmt.Sprintf("%s %s %s %q", m.Shard, m.Offset, m.Reason, m.Message))
			return nil
		}))
		return slices.Sorted(slices.Values(all))
	}
	for _, m := range messages {
		t.change(func() error { return t.writer.Park(t.Context(), m) })
	}
	t.expect("parked", parked(), `[s 1 bad "\x00\xff\n" s 1 bad "redacted"]`)
	t.change(func() error { return t.writer.Unpark(t.Context(), messages[:1]) })
	t.expect("still parked", parked(), `[s 1 bad "redacted"]`)
}

func theHigherPositionWins(t *engineTest) {
	t.ensure()
	t.write("20 a first, 20 b first, 20 c first, 20 d first, 20 e first, 20 f - deleted, 20 g - deleted")
	t.write("10 a older, 20 b same, 20~ c repair, 10 d - deleted, 30 e - deleted, 10 f older, 30 g newer")
	t.expectRows(warehouse.Query{}, "20 a first, 20 b same, 20 d first, 20~ c repair, 30 g newer")
	t.expectRows(byKeys("a", "e", "f", "g", "absent"), "20 a first, 20 f - deleted, 30 e - deleted, 30 g newer")

	rows := parseRows("40 a first")
	rows[0].Inherited = `{"v":"20"}`
	t.change(func() error { return t.writer.Write(t.Context(), t.table, rows) })
	query := byKeys("a", "b", "e")
	query.Inheriting = true
	t.expectRows(query, `40 a first{"v":"20"}`)
}

func purgesBelowTheFloor(t *engineTest) {
	for soft, want := range map[bool]string{false: "20 b at, 30 c above", true: "10 a below deleted, 20 b at, 30 c above"} {
		t.table.Name.Name, t.table.Soft, t.table.Floor = fmt.Sprint("soft_", soft), soft, ""
		t.ensure()
		t.write("10 a below, 20 b at, 30 c above")
		t.table.Floor = "20"
		t.change(func() error { return t.writer.Purge(t.Context(), t.table) })
		t.expectRows(byKeys("a", "b", "c"), want)
	}
}

func addsAndWidensColumns(t *engineTest) {
	look := func() string {
		exists, ours, err := t.reader.Look(t.Context(), t.table.Name)
		return fmt.Sprint(exists, ours, err)
	}
	t.expect("before Ensure", look(), "false false <nil>")
	t.table.Columns = append(t.table.Columns, warehouse.Column{Name: "n", Type: warehouse.Type{Kind: warehouse.Int16}})
	t.ensure()
	t.expect("after Ensure", look(), "true true <nil>")
	t.write("10 a old 1")
	t.table.Columns[2].Type.Kind = warehouse.Int64
	t.table.Columns = append(t.table.Columns, warehouse.Column{Name: "renamed", Twins: []string{"absent", "v"}}, warehouse.Column{Name: `a "b`, Default: []byte("it's")}, warehouse.Column{Name: "plain"})
	t.ensure()
	t.write("20 b new 9000000000 new - x")
	t.expectRows(warehouse.Query{}, "10 a old 1 old it's -, 20 b new 9000000000 new - x")
}

func keepsAValueOrRefusesIt(t *engineTest) {
	t.table.Columns = append(t.table.Columns, warehouse.Column{Name: "day", Type: warehouse.Type{Kind: warehouse.Date}}, warehouse.Column{Name: "raw", Type: warehouse.Type{Kind: warehouse.Bytes}})
	t.ensure()
	const rows = "10 '\\\t é\n\\N\r 2024-02-29 \\x00ff5c, 20 b  - \\x, 30 c \\N - -"
	t.write(rows)
	t.expectRows(byKeys("'\\\t", "b", "c"), rows)
	err := t.writer.Atomically(t.Context(), func() error { return t.writer.Write(t.Context(), t.table, parseRows("40 d - 2023-02-31 -")) })
	if !errors.As(err, new(*warehouse.RefusedError)) || strings.Contains(err.Error(), "2023") {
		t.Errorf("got %v, want a RefusedError that does not quote the value", err)
	}
	t.expectRows(warehouse.Query{}, rows)
}

func (t *engineTest) exposed(secret warehouse.Secret) string {
	position, found, err := t.reader.Exposed(t.Context(), t.table, secret)
	return fmt.Sprintf("%s %t %v", position, found, err)
}

func erasesOnlyWhatIsNotAllowed(t *engineTest) {
	masked := warehouse.Secret{Column: t.table.Columns[1], Allowed: &warehouse.Allowed{Pattern: `^\*+$`, Length: 2, Since: "20"}}
	gone := warehouse.Secret{Column: warehouse.Column{Name: "gone"}, Drop: true}
	t.expect("without a table", t.exposed(masked), " false <nil>")
	t.table.Columns = append(t.table.Columns, gone.Column)
	t.ensure()
	t.write("10 a *** x, 20 b *** x, 30 c secret x, 40 d éé x, 50 e - -")
	t.expect("before", t.exposed(masked)+", "+t.exposed(gone), "30 true <nil>, 40 true <nil>")
	t.table.Columns = t.table.Columns[:2]
	t.change(func() error {
		return t.writer.Erase(t.Context(), t.table, warehouse.Erasure{Secrets: []warehouse.Secret{masked, gone}, Through: "40"})
	})
	t.expect("afterwards", t.exposed(masked)+", "+t.exposed(gone), " false <nil>,  false <nil>")
	t.expectRows(warehouse.Query{}, "10 a -, 20 b ***, 30 c -, 40 d éé, 50 e -")
}

func erasesKeysAndKeepsTheDeletedRows(t *engineTest) {
	secret := warehouse.Secret{Column: t.table.Columns[0], Key: true}
	for soft, want := range map[bool]string{false: "", true: "20 " + warehouse.ErasedKeyPrefix + "20_1 last deleted"} {
		t.table.Name.Name, t.table.Soft = fmt.Sprint("soft_", soft), soft
		t.ensure()
		t.write("10 a live, 20 b last deleted")
		t.expect("before", t.exposed(secret), "20 true <nil>")
		t.change(func() error {
			return t.writer.Erase(t.Context(), t.table, warehouse.Erasure{Secrets: []warehouse.Secret{secret}, Through: "20", KeepDeleted: soft})
		})
		t.expect("afterwards", t.exposed(secret), " false <nil>")
		t.expectRows(warehouse.Query{}, want)
	}
}

func failedWorkReturnsItsError(t *engineTest) {
	t.ensure()
	err := t.writer.Atomically(t.Context(), func() error {
		testbed.Must(t, errors.Join(t.writer.Write(t.Context(), t.table, parseRows("10 a x")), t.writer.SaveCursors(t.Context(), "p", map[string]string{"s": "1"})))
		return errStop
	})
	if !errors.Is(err, errStop) {
		t.Fatalf("got %v, want the work's error", err)
	}
	t.write("20 b y")
	rows, cursors := "10 a x, 20 b y", "map[s:1]"
	if t.Transactional {
		rows, cursors = "20 b y", "map[]"
	}
	t.expectRows(warehouse.Query{}, rows)
	t.expect("the cursors", t.cursors("p"), cursors)
}
