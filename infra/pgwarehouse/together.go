package pgwarehouse

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

const (
	// mostQueuedBytes bounds the statements that wait to be sent.
	mostQueuedBytes = 1 << 20
	// sessionTables bounds the tables of one connection. The server keeps about 30 kB for each, and before version 17 searches them one by one.
	sessionTables = 1000
)

// survey is what is known of some tables. The writers' lock keeps it true, and whatever changes a table removes or updates its entry.
type survey struct {
	notes map[settings.TableName]map[string]string
	// types are by a relation's name in SQL.
	types   map[string]map[string]string
	schemas map[string]bool
}

// queue holds the statements that are put off.
type queue struct {
	batch pgconn.Batch
	size  int
}

const surveySQL = `
WITH wanted AS (SELECT * FROM json_to_recordset($1) AS w (place int, schema text, name text, namespace text, relations json))
SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = namespace::name), (%s),
	(SELECT json_object_agg(relation, (
		SELECT json_object_agg(attname, format_type(atttypid, atttypmod)) FROM pg_attribute WHERE attrelid = to_regclass(relation) AND NOT attisdropped
	)) FROM json_array_elements_text(relations) relation)
FROM wanted w ORDER BY place`

func (e *Engine) survey(ctx context.Context, tables []settings.TableName) (survey, error) {
	s := survey{notes: map[settings.TableName]map[string]string{}, types: map[string]map[string]string{}, schemas: map[string]bool{}}
	notesSQL := "SELECT json_object_agg(n.name, value) FROM _rowferry.notes n WHERE (table_schema, table_name) = (w.schema, w.name)"
	if prepared, err := e.isPrepared(ctx); err != nil || len(tables) == 0 {
		return s, err
	} else if !prepared {
		notesSQL = "NULL"
	}
	wanted := make([]map[string]any, len(tables))
	for i, t := range tables {
		wanted[i] = map[string]any{"place": i, "schema": t.Schema, "name": t.Name, "namespace": fit(t.Schema), "relations": []string{qualified(t), deletedKeys(t)}}
	}
	err := e.query(ctx, func(values [][]byte) (err error) {
		table, notes := tables[0], map[string]string{}
		if values[1] != nil {
			err = json.Unmarshal(values[1], &notes)
		}
		tables, s.notes[table], s.schemas[table.Schema] = tables[1:], notes, string(values[0]) == "t"
		return errors.Join(err, json.Unmarshal(values[2], &s.types))
	}, fmt.Sprintf(surveySQL, notesSQL), asJSON(wanted))
	return s, err
}

// meet counts the connection's tables, and between transactions replaces one that has had too many.
func (e *Engine) meet(tables []settings.TableName) {
	if len(e.met) >= sessionTables && e.connection != nil && e.connection.TxStatus() == 'I' {
		e.Close()
		e.connection = nil
		clear(e.met)
		clear(e.stages)
	}
	for _, table := range tables {
		e.met[table] = true
	}
}

// Survey implements warehouse.Batcher.
func (e *Engine) Survey(ctx context.Context, tables []settings.TableName) (map[settings.TableName]warehouse.Found, error) {
	e.meet(tables)
	s, err := e.survey(ctx, tables)
	found := make(map[settings.TableName]warehouse.Found, len(tables))
	for table, notes := range s.notes {
		types := s.types[qualified(table)]
		found[table] = warehouse.Found{Notes: notes, Exists: len(types) > 0, Ours: types[position] != ""}
	}
	return found, err
}

// Together implements warehouse.Batcher.
func (e *Engine) Together(ctx context.Context, tables []settings.TableName, work func() error) error {
	e.meet(tables)
	return e.Atomically(ctx, func() (err error) {
		defer func() { e.known, e.queued = survey{}, nil }()
		if e.known, err = e.survey(ctx, tables); err != nil {
			return err
		}
		e.queued = &queue{}
		if err := work(); err != nil {
			return err
		}
		return e.flush(ctx)
	})
}

// change runs one statement that returns nothing, or within Together puts it off.
func (e *Engine) change(ctx context.Context, sql string, arguments ...[]byte) error {
	if e.queued == nil {
		if err := e.ready(ctx); err != nil {
			return err
		}
		return explain(e.connection.ExecParams(ctx, sql, arguments, nil, nil, nil).Read().Err)
	}
	e.queued.batch.ExecParams(sql, arguments, nil, nil, nil)
	e.queued.size += len(sql)
	for _, argument := range arguments {
		e.queued.size += len(argument)
	}
	if e.queued.size < mostQueuedBytes {
		return nil
	}
	return e.flush(ctx)
}

// flush sends what was put off, in one round trip.
func (e *Engine) flush(ctx context.Context) error {
	q := e.queued
	if q == nil || q.size == 0 {
		return nil
	}
	e.queued = &queue{}
	err := e.connection.ExecBatch(ctx, &q.batch).Close()
	if failure, answered := errors.AsType[*pgconn.PgError](err); answered && !e.connection.IsClosed() {
		return fmt.Errorf("%w (SQLSTATE %s)", warehouse.ErrPutOff, failure.Code)
	}
	return explain(err)
}
