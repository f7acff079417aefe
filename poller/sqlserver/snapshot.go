package sqlserver

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	mssql "github.com/microsoft/go-mssqldb"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

// Pause implements snapshot.Source. Capture lags behind the tables, so all that is published is in
// them. A row may be read ahead of the log, whose changes then bring it there again.
func (s *Source) Pause(_ context.Context, window uint64, _ bool) (snapshot.Opening, error) {
	at := s.reader.position
	if at.inside {
		return snapshot.Opening{}, &snapshot.NotYetError{}
	}
	at.window = window
	return snapshot.Opening{Position: at.String(), Floor: s.reader.Anchor.LSN.String()}, nil
}

// Open implements snapshot.Source.
func (s *Source) Open(ctx context.Context, job snapshot.Job) (snapshot.Table, error) {
	var floor lsn
	if err := floor.UnmarshalText([]byte(job.Floor)); err != nil && job.Floor != "" {
		return nil, err
	}
	t, err := s.describe(ctx, job.Checkpoint, job.Table, job.Output, job.Where)
	if err != nil {
		return nil, err
	}
	if t.reached.below(floor) {
		t.Close()
		return nil, errReplicaBehind
	}
	if t.superseded {
		t.Close()
		return nil, &snapshot.NotYetError{Reason: "polls have yet to reach the table's new capture instance, whose columns the rows need"}
	}
	t.change = envelope.Change{Op: envelope.Read, Position: []byte(job.Position), After: make([]envelope.Value, len(t.columns)), Details: make([][]byte, detailCount)}
	t.change.Details[detailCommitLSN] = floor.appendJSON(nil)
	return t, nil
}

var errReplicaBehind = &snapshot.NotYetError{Reason: "the replica that snapshots are read from is behind the published changes"}

// describe connects, and finds out how the table is to be read.
func (s *Source) describe(ctx context.Context, saved state.Checkpoint, table state.Table, out *poller.Output, where string) (_ *chunkedTable, err error) {
	t := &chunkedTable{settings: s.settings, db: &session{connect: s.connectors.Snapshot}, where: where}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	if !selfContained(where) {
		return nil, settings.Errorf("the condition must be one expression, with no semicolon or comment: write what would follow WHERE, such as id > 100")
	}
	c, st, err := t.db.load(ctx, saved)
	if err != nil {
		return nil, err
	}
	bound, now := c.table(table.ID), st.byID[table.ID]
	if bound == nil {
		return nil, fmt.Errorf("%s is no longer captured", table)
	}
	in := now.instance(bound.instanceID)
	switch {
	// A replica that shows the instance also has every row from before it began.
	case st.database == c.Database && (c.lagging(st) || st.replica && now != nil && in == nil):
		return nil, errReplicaBehind
	case st.database != c.Database || !c.purged(st) && st.anchored.anchor != c.Anchor:
		return nil, errors.New("the database that snapshots are read from is neither the captured one nor a replica of it: check ROWFERRY_SNAPSHOT_SOURCE and ROWFERRY_SOURCE")
	case in == nil:
		return nil, fmt.Errorf("the table %s or its capture instance is gone, or the database user %s has no SELECT on it", table, st.user)
	}
	var captured []column
	b := &batch{}
	loadCaptured(b, in, &captured)
	t.catalogTable = loadCatalog(b, []string{table.ID})[table.ID]
	b.each("SELECT SUM(rows) FROM sys.partitions WHERE index_id <= 1 AND object_id IN ("+idList([]string{table.ID})+")", func(r row) { t.estimate = int64(r.number(0)) })
	if err := t.db.run(ctx, b); err != nil {
		return nil, err
	}
	t.name, t.reached, t.encoder = now.TableName, st.newest.LSN, newEncoder(s.settings, st.database, out, "")
	t.superseded = in != now.newest()
	l, d, err := c.compile(s.settings, t.encoder, bound, now.TableName, t.catalogTable, captured)
	if err != nil {
		return nil, err
	}
	if err := t.arrange(l, d); err != nil {
		return nil, err
	}
	return t, t.checkUnmasked(ctx)
}

var quoted = regexp.MustCompile(`'[^']*'|"[^"]*"|\[(?:[^\]]|\]\])*\]|--|/\*`)

// selfContained reports whether a condition stays inside the brackets that it is put in.
func selfContained(condition string) bool {
	depth := 0
	for _, c := range quoted.ReplaceAllStringFunc(condition, func(text string) string {
		if text == "--" || text == "/*" {
			return ";"
		}
		return " "
	}) {
		switch c {
		case '(':
			depth++
		case ')':
			depth--
		}
		if depth < 0 || strings.ContainsRune(`;'"[`, c) {
			return false
		}
	}
	return depth == 0
}

// CheckSnapshot implements snapshot.Source.
func (s *Source) CheckSnapshot(ctx context.Context, saved state.Checkpoint, table state.Table, where string) error {
	t, err := s.describe(ctx, saved, table, poller.Discard(), where)
	if errors.Is(err, errReplicaBehind) {
		return nil
	} else if err != nil {
		return err
	}
	defer t.Close()
	err = t.query(ctx, &batch{}, fmt.Sprintf("SELECT TOP (0) %s FROM %s WHERE 1 = 1%s", t.selectList, t.from(), t.condition()), func(row) error { return nil })
	if refusal := (mssql.Error{}); where != "" && errors.As(err, &refusal) && !hasNumber(err, permissionDenied, columnDenied) {
		return capture.InvalidCondition(table, refusal.Message)
	}
	return err
}

// checkUnmasked fails if the server would give masks in place of published values.
func (t *chunkedTable) checkUnmasked(ctx context.Context) error {
	b := &batch{}
	var masked []string
	for place, col := range t.columns {
		if i := numbered(t.catalogTable.columns, col.number); i >= 0 && t.catalogTable.columns[i].masked && t.table.Reads(place) {
			name := t.catalogTable.columns[i].name
			// Only servers from 2022 on have the permission for a column.
			b.each(fmt.Sprintf("SELECT HAS_PERMS_BY_NAME(%s, 'DATABASE', 'UNMASK'), HAS_PERMS_BY_NAME(%s, 'OBJECT', 'UNMASK', %s, 'COLUMN')",
				literal(identifier(t.db.server.database)), literal(tableIdentifier(t.name)), literal(identifier(name))), func(r row) {
				if r.number(0) != 1 && r.number(1) != 1 {
					masked = append(masked, name)
				}
			})
		}
	}
	if err := t.db.run(ctx, b); err != nil || masked == nil {
		return err
	}
	return fmt.Errorf("a snapshot of %s would have masks in place of the values of %s: grant the database user UNMASK, or put those columns in ROWFERRY_COLUMN_EXCLUDE_LIST", t.name, wording.ListSome(masked))
}

// checkVisible keeps a table whose rows a policy hides from passing for empty. The server does not tell a mere reader of a policy.
func (t *chunkedTable) checkVisible(ctx context.Context) error {
	if t.estimate == 0 {
		return nil
	}
	seen := false
	err := t.query(ctx, &batch{}, "SELECT TOP (1) 1 FROM "+t.from(), func(row) error {
		seen = true
		return nil
	})
	if err != nil || seen {
		return err
	}
	return fmt.Errorf("the server counts %d rows in %s, and the database user sees none: exempt it from the table's row-level security, or correct the count with DBCC UPDATEUSAGE", t.estimate, t.name)
}
