package sqlserver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/envelope"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

// sampleRows is about how many rows a sample reads. They come by the page.
const sampleRows = 20_000

// chunkedTable reads one table for a snapshot worker. It is a snapshot.Table.
type chunkedTable struct {
	catalogTable *catalogTable
	*layout
	capture.Pager
	settings *settings.Settings
	db       *session
	name     settings.TableName
	where    string
	estimate int64

	// order is empty for a table without a usable key, which is read in one query.
	order []orderColumn
	// selectList has the layout's columns, and then the order's.
	selectList string
	encoder    *envelope.Encoder
	change     envelope.Change
	// superseded says that the layout is that of an instance which a rollover is about to end.
	superseded bool
}

type orderColumn struct {
	column
	descending bool
	write      values.SQLServerWriter
}

func (t *chunkedTable) arrange(l *layout, d *envelope.Definition) error {
	t.layout = l
	present := t.catalogTable.columns
	var list, key []string
	for _, col := range l.columns {
		if i := numbered(present, col.number); i >= 0 {
			list = append(list, present[i].selector())
		} else {
			list = append(list, "NULL") // as in the change rows of a dropped column
		}
	}
	// A masked key would come back as its mask, and a sql_variant without its type.
	for _, k := range t.catalogTable.key(func(c column) bool { return c.Name != "sql_variant" && !c.masked }) {
		col := present[numbered(present, k.number)]
		t.order, list, key = append(t.order, orderColumn{col, k.descending, col.Writer()}), append(list, col.selector()), append(key, col.name)
	}
	t.selectList, t.Hidden = strings.Join(list, ", "), t.encoder.FirstHidden(l.table, d, key)
	if t.Scan = t.scan; t.where != "" && len(t.order) > 0 {
		t.Boundary = t.boundary
	}
	if len(t.order) == 0 && t.estimate > int64(t.settings.ChunkRows) {
		return fmt.Errorf("%s has more rows than ROWFERRY_CHUNK_ROWS, and no key to read it in chunks by: give it a unique index on NOT NULL columns, or raise that setting and ROWFERRY_SNAPSHOT_WINDOW", t.name)
	}
	return nil
}

// Order implements snapshot.Table.
func (t *chunkedTable) Order() string {
	order := "key"
	for _, k := range t.order {
		order += fmt.Sprintf(" %d:%s:%s:%t", k.number, k.Declaration(), k.collation, k.descending)
	}
	return order
}

// Extent implements snapshot.Table.
func (t *chunkedTable) Extent(ctx context.Context) (*state.Range, error) {
	if err := t.checkVisible(ctx); err != nil {
		return nil, err
	}
	if len(t.order) == 0 {
		return &state.Range{Through: []string{}}, nil
	}
	keys, err := t.keys(ctx, &batch{}, "TOP (1) ", "ORDER BY "+t.orderBy(true))
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	return &state.Range{Through: keys[0]}, nil
}

// Sample implements snapshot.Table.
func (t *chunkedTable) Sample(ctx context.Context, r state.Range) ([][]string, int64, error) {
	if len(t.order) == 0 || t.estimate < 2*int64(t.settings.ChunkRows) {
		return nil, t.estimate, nil
	}
	b, share := &batch{}, min(1, sampleRows/float64(t.estimate))
	within, err := t.within(b, r)
	if err != nil {
		return nil, 0, err
	}
	keys, err := t.keys(ctx, b, "", fmt.Sprintf("TABLESAMPLE (%.8f PERCENT) WHERE %s ORDER BY %s", 100*share, within, t.orderBy(false)))
	return keys, int64(float64(len(keys)) / share), err
}

// Shape implements snapshot.Table.
func (t *chunkedTable) Shape(ctx context.Context) (string, error) {
	return t.encoder.Shape(ctx, t.table)
}

// scan is that of a capture.Pager.
func (t *chunkedTable) scan(ctx context.Context, r state.Range, limit int, published func(key [][]byte)) error {
	b := &batch{}
	within, err := t.within(b, r)
	if err != nil {
		return err
	}
	sql := fmt.Sprintf("%s FROM %s WHERE %s%s", t.selectList, t.from(), within, t.condition())
	if len(t.order) > 0 {
		sql = fmt.Sprintf("TOP (%d) %s ORDER BY %s", limit, sql, t.orderBy(false))
	}
	t.encoder.SetTime(time.Now())
	key := make([][]byte, len(t.order))
	return t.query(ctx, b, "SELECT "+sql, func(r row) error {
		if err := t.publish(ctx, r); err != nil || len(key) == 0 {
			return err
		}
		for i, k := range t.order {
			key[i] = k.write(key[i][:0], r[len(t.columns)+i])
		}
		published(key)
		return nil
	})
}

func (t *chunkedTable) publish(ctx context.Context, r row) error {
	for i, write := range t.writers {
		value := &t.change.After[i]
		if value.Kind = envelope.Null; r[i] != nil {
			value.Kind, value.Text = envelope.Present, write(value.Text[:0], r[i])
		}
	}
	return t.encoder.Publish(ctx, t.table, &t.change)
}

// boundary is the key of a range's nth row, or nil if it has fewer.
func (t *chunkedTable) boundary(ctx context.Context, r state.Range, n int) ([]string, error) {
	b := &batch{}
	within, err := t.within(b, r)
	if err != nil {
		return nil, err
	}
	keys, err := t.keys(ctx, b, "", fmt.Sprintf("WHERE %s ORDER BY %s OFFSET %d ROWS FETCH NEXT 1 ROWS ONLY", within, t.orderBy(false), n-1))
	if err != nil || len(keys) == 0 {
		return nil, err
	}
	return keys[0], nil
}

func (t *chunkedTable) keys(ctx context.Context, b *batch, top, rest string) (keys [][]string, err error) {
	var list []string
	for _, k := range t.order {
		list = append(list, k.selector())
	}
	err = t.query(ctx, b, fmt.Sprintf("SELECT %s%s FROM %s %s", top, strings.Join(list, ", "), t.from(), rest), func(r row) error {
		key := make([]string, len(t.order))
		for i, k := range t.order {
			key[i] = string(k.write(nil, r[i]))
		}
		keys = append(keys, key)
		return nil
	})
	return keys, err
}

// from names the table t, since ORDER BY finds a bare name ambiguous if it is selected twice.
func (t *chunkedTable) from() string { return tableIdentifier(t.name) + " AS t" }

func (t *chunkedTable) condition() string {
	if t.where == "" {
		return ""
	}
	return " AND (" + t.where + ")"
}

// orderBy follows the index's own directions, so that the server need not sort.
func (t *chunkedTable) orderBy(reversed bool) string {
	var list []string
	for _, k := range t.order {
		list = append(list, "t."+identifier(k.name)+map[bool]string{true: " DESC"}[k.descending != reversed])
	}
	return strings.Join(list, ", ")
}

// within spells out the comparison of rows, which T-SQL lacks.
func (t *chunkedTable) within(b *batch, r state.Range) (string, error) {
	conditions := []string{"1 = 1"}
	for side, key := range [][]string{r.After, r.Through} {
		if len(key) == 0 {
			continue
		} else if len(key) != len(t.order) {
			return "", snapshot.ErrReordered
		}
		var equal, branches []string
		for i, k := range t.order {
			value, err := k.typed(b, key[i])
			if err != nil {
				return "", err
			}
			operator := map[bool]string{true: ">", false: "<"}[k.descending == (side == 1)]
			if side == 1 && i == len(key)-1 {
				operator += "="
			}
			branches = append(branches, strings.Join(append(slices.Clone(equal), identifier(k.name)+" "+operator+" "+value), " AND "))
			equal = append(equal, identifier(k.name)+" = "+value)
		}
		conditions = append(conditions, "("+strings.Join(branches, " OR ")+")")
	}
	return strings.Join(conditions, " AND "), nil
}

// typed binds a key as its column's own type. Otherwise the server converts the column,
// which loses the seek, and may compare by other rules than those of ORDER BY.
func (k *orderColumn) typed(b *batch, text string) (string, error) {
	value, err := k.Parameter(text)
	if err != nil {
		return "", fmt.Errorf("a saved key does not fit the column %s: start the snapshot again", k.name)
	}
	parameter, declaration := b.bind(value), k.Declaration()
	switch {
	case k.collation != "":
		parameter += " COLLATE " + k.collation
	case k.CLR:
		declaration = identifier(declaration)
	case k.Name == "timestamp":
		declaration = "binary(8)"
	}
	return "CAST(" + parameter + " AS " + declaration + ")", nil
}

// query runs under READ COMMITTED. With NOLOCK, a row that is rolled back would get no event to correct it.
func (t *chunkedTable) query(ctx context.Context, b *batch, sql string, visit func(row) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, t.settings.SnapshotStatementTimeout, fmt.Errorf("a query of %s took longer than ROWFERRY_SNAPSHOT_STATEMENT_TIMEOUT", t.name))
	defer cancel()
	b.add(fmt.Sprintf("SET LOCK_TIMEOUT %d", t.settings.SnapshotLockTimeout.Milliseconds()), nil).add(sql+" OPTION (MAXDOP 1)", visit)
	switch err := t.db.run(ctx, b); {
	case hasNumber(err, lockTimedOut, deadlockVictim):
		return &snapshot.NotYetError{Reason: fmt.Sprintf("another session has locked rows of %s", t.name)}
	case hasNumber(err, permissionDenied, columnDenied):
		return fmt.Errorf("the database user may not read %s (%w): grant it SELECT", t.name, err)
	default:
		return withoutValues(err)
	}
}
