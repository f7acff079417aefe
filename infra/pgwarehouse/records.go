package pgwarehouse

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

const ownSchema = "_rowferry"

const prepareSQL = `
CREATE TABLE IF NOT EXISTS _rowferry.notes (
	table_schema text, table_name text, name text, value text COLLATE "C" NOT NULL, PRIMARY KEY (table_schema, table_name, name));
CREATE TABLE IF NOT EXISTS _rowferry.cursors (pipeline text, shard text, cursor text NOT NULL, PRIMARY KEY (pipeline, shard));
CREATE TABLE IF NOT EXISTS _rowferry.parked (
	pipeline text, shard text, place text, reason text NOT NULL, message bytea NOT NULL, parked_at timestamptz NOT NULL DEFAULT now());
CREATE UNIQUE INDEX IF NOT EXISTS parked_once ON _rowferry.parked (pipeline, shard, place, sha256(message))`

// Prepare implements warehouse.Engine.
func (e *Engine) Prepare(ctx context.Context) error {
	return e.Atomically(ctx, func() error {
		if prepared, err := e.isPrepared(ctx); prepared || err != nil {
			return err
		}
		if err := e.ensureSchema(ctx, ownSchema); err != nil {
			return err
		}
		return e.exec(ctx, prepareSQL)
	})
}

func (e *Engine) isPrepared(ctx context.Context) (_ bool, err error) {
	if !e.prepared {
		e.prepared, err = e.finds(ctx, "SELECT WHERE to_regclass('_rowferry.parked') IS NOT NULL")
	}
	return e.prepared, err
}

func (e *Engine) finds(ctx context.Context, sql string, arguments ...string) (found bool, err error) {
	err = e.query(ctx, func([][]byte) error {
		found = true
		return nil
	}, sql, arguments...)
	return found, err
}

func (e *Engine) pairs(ctx context.Context, sql string, arguments ...string) (map[string]string, error) {
	pairs := map[string]string{}
	err := e.query(ctx, func(values [][]byte) error {
		pairs[string(values[0])] = string(values[1])
		return nil
	}, sql, arguments...)
	return pairs, err
}

func (e *Engine) ownPairs(ctx context.Context, sql string, arguments ...string) (map[string]string, error) {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return map[string]string{}, err
	}
	return e.pairs(ctx, sql, arguments...)
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // It is made of strings.
	return string(text)
}

// Notes implements warehouse.Engine.
func (e *Engine) Notes(ctx context.Context, table settings.TableName) (map[string]string, error) {
	if notes, known := e.known.notes[table]; known {
		return maps.Clone(notes), nil
	}
	return e.ownPairs(ctx, "SELECT name, value FROM _rowferry.notes WHERE (table_schema, table_name) = ($1, $2)", table.Schema, table.Name)
}

// Note implements warehouse.Engine.
func (e *Engine) Note(ctx context.Context, table settings.TableName, notes map[string]string) error {
	if known := e.known.notes[table]; known != nil {
		for name, value := range notes {
			known[name] = max(known[name], value)
		}
	}
	return e.change(ctx, `INSERT INTO _rowferry.notes AS n SELECT $1, $2, * FROM json_each_text($3)
		ON CONFLICT (table_schema, table_name, name) DO UPDATE SET value = excluded.value WHERE excluded.value > n.value`, []byte(table.Schema), []byte(table.Name), []byte(asJSON(notes)))
}

// AllNotes implements warehouse.Engine.
func (e *Engine) AllNotes(ctx context.Context, visit func(settings.TableName, map[string]string) error) error {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return err
	}
	return e.query(ctx, func(values [][]byte) error {
		var notes map[string]string
		if err := json.Unmarshal(values[2], &notes); err != nil {
			return err
		}
		return visit(settings.TableName{Schema: string(values[0]), Name: string(values[1])}, notes)
	}, "SELECT table_schema, table_name, json_object_agg(name, value) FROM _rowferry.notes GROUP BY 1, 2 ORDER BY 1, 2")
}

// DeleteNotes implements warehouse.Engine.
func (e *Engine) DeleteNotes(ctx context.Context, table settings.TableName, names []string) error {
	delete(e.known.notes, table)
	return e.query(ctx, nil, "DELETE FROM _rowferry.notes WHERE (table_schema, table_name) = ($1, $2) AND $3::jsonb ? name", table.Schema, table.Name, asJSON(names))
}

// Forget implements warehouse.Engine.
func (e *Engine) Forget(ctx context.Context, table settings.TableName, except ...string) error {
	delete(e.known.notes, table)
	delete(e.known.types, deletedKeys(table))
	if err := e.exec(ctx, "DROP TABLE IF EXISTS "+deletedKeys(table)); err != nil {
		return err
	}
	return e.query(ctx, nil, "DELETE FROM _rowferry.notes WHERE (table_schema, table_name) = ($1, $2) AND NOT $3::jsonb ? name", table.Schema, table.Name, asJSON(except))
}

// Cursors implements warehouse.Engine.
func (e *Engine) Cursors(ctx context.Context, pipeline string) (map[string]string, error) {
	return e.ownPairs(ctx, "SELECT shard, cursor FROM _rowferry.cursors WHERE pipeline = $1", pipeline)
}

// SaveCursors implements warehouse.Engine.
func (e *Engine) SaveCursors(ctx context.Context, pipeline string, cursors map[string]string) error {
	return e.change(ctx, `INSERT INTO _rowferry.cursors SELECT $1, * FROM json_each_text($2)
		ON CONFLICT (pipeline, shard) DO UPDATE SET cursor = excluded.cursor`, []byte(pipeline), []byte(asJSON(cursors)))
}

// Park implements warehouse.Engine.
func (e *Engine) Park(ctx context.Context, m warehouse.Parked) error {
	reason := strings.ReplaceAll(strings.ToValidUTF8(m.Reason, "?"), "\x00", "?")
	return e.query(ctx, nil, "INSERT INTO _rowferry.parked VALUES ($1, $2, $3, $4, decode($5, 'hex')) ON CONFLICT DO NOTHING",
		m.Pipeline, m.Shard, m.Offset, reason, hex.EncodeToString(m.Message))
}

// Parked implements warehouse.Engine.
func (e *Engine) Parked(ctx context.Context, pipeline string, visit func(warehouse.Parked) error) error {
	if prepared, err := e.isPrepared(ctx); !prepared {
		return err
	}
	return e.query(ctx, func(values [][]byte) error {
		message, err := hex.AppendDecode(nil, values[3])
		if err != nil {
			return err
		}
		return visit(warehouse.Parked{Pipeline: pipeline, Shard: string(values[0]), Offset: string(values[1]), Reason: string(values[2]), Message: message})
	}, "SELECT shard, place, reason, encode(message, 'hex') FROM _rowferry.parked WHERE pipeline = $1", pipeline)
}

// Unpark implements warehouse.Engine.
func (e *Engine) Unpark(ctx context.Context, messages []warehouse.Parked) error {
	for _, m := range messages {
		sum := sha256.Sum256(m.Message)
		if err := e.query(ctx, nil, "DELETE FROM _rowferry.parked WHERE (pipeline, shard, place, sha256(message)) = ($1, $2, $3, decode($4, 'hex'))",
			m.Pipeline, m.Shard, m.Offset, hex.EncodeToString(sum[:])); err != nil {
			return err
		}
	}
	return nil
}
