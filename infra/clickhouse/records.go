package clickhouse

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/infra/internal/tabtext"
	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// ownTables lie in the URL's database, and are made in this order.
var ownTables = [][2]string{
	{"notes", "(table_schema String, table_name String, name String, value SimpleAggregateFunction(max, String)) ENGINE = AggregatingMergeTree ORDER BY (table_schema, table_name, name)"},
	{"cursors", "(pipeline String, shard String, cursor String) ENGINE = ReplacingMergeTree ORDER BY (pipeline, shard)"},
	{"parked", "(pipeline String, shard String, place String, reason String, message String, parked_at DateTime DEFAULT now()) ENGINE = ReplacingMergeTree ORDER BY (pipeline, shard, place, cityHash64(message))"},
}

func (e *Engine) own(name string) settings.TableName {
	return settings.TableName{Schema: e.database, Name: "_rowferry_" + name}
}

// Prepare implements warehouse.Engine.
func (e *Engine) Prepare(ctx context.Context) error {
	if prepared, err := e.isPrepared(ctx); prepared || err != nil {
		return err
	}
	err := e.ensureDatabase(ctx, e.database)
	for i := 0; i < len(ownTables) && err == nil; i++ {
		err = e.exec(ctx, "CREATE TABLE IF NOT EXISTS "+qualified(e.own(ownTables[i][0]))+" "+ownTables[i][1])
	}
	return err
}

func (e *Engine) isPrepared(ctx context.Context) (_ bool, err error) {
	if !e.prepared {
		e.prepared, _, err = e.Look(ctx, e.own("parked"))
	}
	return e.prepared, err
}

func (e *Engine) pairs(ctx context.Context, sql string) (map[string]string, error) {
	pairs := map[string]string{}
	err := e.query(ctx, sql, 2, func(values [][]byte) error {
		pairs[string(values[0])] = string(values[1])
		return nil
	})
	return pairs, err
}

func (e *Engine) ownPairs(ctx context.Context, sql string) (map[string]string, error) {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return map[string]string{}, err
	}
	return e.pairs(ctx, sql)
}

// savePairs inserts a row for each pair, after the same first values.
func (e *Engine) savePairs(ctx context.Context, table string, pairs map[string]string, first ...string) error {
	if len(pairs) == 0 {
		return nil
	}
	text := []byte("INSERT INTO " + qualified(e.own(table)) + " FORMAT TabSeparated\n")
	for name, value := range pairs {
		for _, field := range append(first, name, value) {
			text = tabtext.Append(text, field)
		}
		text = tabtext.EndRow(text)
	}
	return e.exec(ctx, string(text))
}

func (e *Engine) notesOf(table settings.TableName) string {
	return fmt.Sprintf("%s WHERE table_schema = %s AND table_name = %s", qualified(e.own("notes")), literal(table.Schema), literal(table.Name))
}

// Notes implements warehouse.Engine.
func (e *Engine) Notes(ctx context.Context, table settings.TableName) (map[string]string, error) {
	return e.ownPairs(ctx, "SELECT name, max(value) FROM "+e.notesOf(table)+" GROUP BY name")
}

// Note implements warehouse.Engine.
func (e *Engine) Note(ctx context.Context, table settings.TableName, notes map[string]string) error {
	return e.savePairs(ctx, "notes", notes, table.Schema, table.Name)
}

// AllNotes implements warehouse.Engine.
func (e *Engine) AllNotes(ctx context.Context, visit func(settings.TableName, map[string]string) error) error {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return err
	}
	var table settings.TableName
	notes := map[string]string{}
	err := e.query(ctx, "SELECT table_schema, table_name, name, max(value) FROM "+qualified(e.own("notes"))+" GROUP BY 1, 2, 3 ORDER BY 1, 2", 4, func(values [][]byte) (err error) {
		next := settings.TableName{Schema: string(values[0]), Name: string(values[1])}
		if next != table && len(notes) > 0 {
			err, notes = visit(table, notes), map[string]string{}
		}
		table, notes[string(values[2])] = next, string(values[3])
		return err
	})
	if err != nil || len(notes) == 0 {
		return err
	}
	return visit(table, notes)
}

// DeleteNotes implements warehouse.Engine.
func (e *Engine) DeleteNotes(ctx context.Context, table settings.TableName, names []string) error {
	return e.alter(ctx, e.own("notes"), fmt.Sprintf("DELETE WHERE table_schema = %s AND table_name = %s AND name IN (%s)", literal(table.Schema), literal(table.Name), literals(names)))
}

// Forget implements warehouse.Engine.
func (e *Engine) Forget(ctx context.Context, table settings.TableName, except ...string) error {
	return e.exec(ctx, fmt.Sprintf("DELETE FROM %s AND name NOT IN (%s)", e.notesOf(table), literals(except)))
}

// literals lists names for IN, which takes no empty list.
func literals(names []string) string {
	all := []string{"''"}
	for _, name := range names {
		all = append(all, literal(name))
	}
	return strings.Join(all, ", ")
}

// Cursors implements warehouse.Engine.
func (e *Engine) Cursors(ctx context.Context, pipeline string) (map[string]string, error) {
	return e.ownPairs(ctx, fmt.Sprintf("SELECT shard, cursor FROM %s FINAL WHERE pipeline = %s", qualified(e.own("cursors")), literal(pipeline)))
}

// SaveCursors implements warehouse.Engine.
func (e *Engine) SaveCursors(ctx context.Context, pipeline string, cursors map[string]string) error {
	return e.savePairs(ctx, "cursors", cursors, pipeline)
}

// Park implements warehouse.Engine.
func (e *Engine) Park(ctx context.Context, m warehouse.Parked) error {
	text := []byte("INSERT INTO " + qualified(e.own("parked")) + " (pipeline, shard, place, reason, message) FORMAT TabSeparated\n")
	for _, field := range []string{m.Pipeline, m.Shard, m.Offset, m.Reason} {
		text = tabtext.Append(text, field)
	}
	return e.exec(ctx, string(tabtext.EndRow(appendBytes(text, m.Message))))
}

// Parked implements warehouse.Engine.
func (e *Engine) Parked(ctx context.Context, pipeline string, visit func(warehouse.Parked) error) error {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return err
	}
	return e.query(ctx, fmt.Sprintf("SELECT shard, place, reason, hex(message) FROM %s FINAL WHERE pipeline = %s", qualified(e.own("parked")), literal(pipeline)), 4, func(values [][]byte) error {
		message, err := hex.AppendDecode(nil, values[3])
		if err != nil {
			return errNoRow
		}
		return visit(warehouse.Parked{Pipeline: pipeline, Shard: string(values[0]), Offset: string(values[1]), Reason: string(values[2]), Message: message})
	})
}

// Unpark implements warehouse.Engine.
func (e *Engine) Unpark(ctx context.Context, messages []warehouse.Parked) error {
	for part := range slices.Chunk(messages, mostQueryBytes/512) {
		var tuples []string
		for _, m := range part {
			tuples = append(tuples, fmt.Sprintf("(%s, %s, %s, '%X')", literal(m.Pipeline), literal(m.Shard), literal(m.Offset), sha256.Sum256(m.Message)))
		}
		if err := e.alter(ctx, e.own("parked"), "DELETE WHERE (pipeline, shard, place, hex(SHA256(message))) IN ("+strings.Join(tuples, ", ")+")"); err != nil {
			return err
		}
	}
	return nil
}
