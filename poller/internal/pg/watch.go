package pg

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/shared/settings"
)

// watchedTables is how many tables are compared at once.
const watchedTables = 100

// Watcher notices the changes of a checkpoint's tables that have no events.
type Watcher struct {
	Captured
	Settings    *settings.Settings
	Publication string
	// Main reads only the catalog. Side reads rows, which may fail, and only of a table that has changed.
	Main, Side *Session
	// Truncated holds, by table, the last transaction whose TRUNCATE event this run has published.
	Truncated map[string]uint32
	// Written holds the table of each partition that has had a change. Watch deletes those that the known signatures account for.
	Written map[string]string
}

// summary is the Summary of poller.Watched. Its JSON is a stored format.
type summary struct {
	Digest string `json:"digest"`
	// Horizon is the oldest transaction that was running. No older one can change a table after its signature was taken.
	Horizon uint64 `json:"horizon"`
}

// rowVersions changes whenever one of a catalog's rows is written. Freezing leaves xmin as it is.
const rowVersions = `concat(count(*), ':', sum(xmin::text::bigint))`

// typeVersions covers the enums and the composite types. crashedAt changes when a crash empties the unlogged tables.
const (
	typeVersions = `concat((SELECT ` + rowVersions + ` FROM pg_enum), ' ',
	(SELECT ` + rowVersions + ` FROM pg_attribute WHERE attrelid = ANY (array(SELECT oid FROM pg_class WHERE relkind = 'c'))))`
	crashedAt = `(pg_stat_get_archiver()).stats_reset`
)

// horizonSQL passes over the transactions of other databases, which a standby cannot tell apart. It comes before
// summarySQL, so that the digest shows every older transaction.
const horizonSQL = `SELECT json_build_object('horizon', CASE WHEN pg_is_in_recovery() THEN txid_snapshot_xmin(now) ELSE coalesce(
	(SELECT min(xip) FROM txid_snapshot_xip(now) xip WHERE (xip & 4294967295)::text NOT IN (
		SELECT backend_xid::text FROM pg_stat_get_activity(NULL) WHERE backend_xid IS NOT NULL AND datid <> (SELECT oid FROM pg_database WHERE datname = current_database()))),
	txid_snapshot_xmax(now)) END) FROM txid_current_snapshot() now`

// summarySQL is all else that an idle run asks.
const summarySQL = `SELECT json_build_object('digest', md5(concat_ws(' ',
	(SELECT ` + rowVersions + ` FROM pg_class WHERE relkind IN ('r', 'p') AND relpersistence <> 't' AND oid >= 16384),
	(SELECT ` + rowVersions + ` FROM pg_attribute WHERE attrelid = ANY ($1::oid[]) AND attnum > 0),
	(SELECT ` + rowVersions + ` FROM pg_index WHERE indrelid = ANY ($1::oid[])),
	(SELECT ` + rowVersions + ` FROM pg_inherits), (SELECT ` + rowVersions + ` FROM pg_namespace), ` + typeVersions + `, ` + crashedAt + `)))`

// versionsSQL is the same for each table.
const versionsSQL = `SELECT json_object_agg(c.oid, left(md5(concat_ws(' ', c.relnamespace::regnamespace,
	(SELECT concat(` + rowVersions + `, CASE WHEN bool_or(relpersistence = 'u') THEN ` + crashedAt + ` END) FROM pg_class WHERE oid = ANY (` + treeSQL + `)),
	(SELECT concat(` + rowVersions + `, CASE WHEN max(atttypid) >= 16384 THEN ` + typeVersions + ` END) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
	(SELECT ` + rowVersions + ` FROM pg_index WHERE indrelid = c.oid))), 12))
FROM pg_class c WHERE c.oid = ANY ($1::oid[])`

// Watch is that of a poller.Watcher, but sets no barrier.
func (w *Watcher) Watch(ctx context.Context, known poller.Watched) (now poller.Watched, _ error) {
	var was, is summary
	_ = json.Unmarshal(known.Summary, &was) // Without one, every table is looked at, and no row counts as old.
	ids := capture.TableIDs(w.Tables)
	if err := w.Main.Read(ctx, &is, Query(horizonSQL), Query(summarySQL, ArrayOf(ids))); err != nil {
		return now, err
	}
	now.Summary = capture.MarshalDetails(is)
	versions := map[string]string{}
	if is.Digest != was.Digest || !slices.EqualFunc(known.Signatures, ids, func(s state.Signature, id string) bool { return s.Table == id }) {
		if err := w.Main.Read(ctx, &versions, Query(versionsSQL, ArrayOf(ids))); err != nil {
			return now, err
		}
	} else if len(w.Written) == 0 {
		now.Signatures = known.Signatures
		return now, nil
	}
	// Column rules decide which bounds a signature may hold.
	rules := capture.ShortHash(w.Settings.Record().Rules().Digest())
	stored := map[string]state.Signature{}
	for _, s := range known.Signatures {
		stored[s.Table] = s
	}
	var changed []*comparison
	all := map[string]*comparison{}
	now.Signatures = make([]state.Signature, len(w.Tables))
	for i, table := range w.Tables {
		s, seen := stored[table.ID]
		if !seen {
			s = state.Signature{Table: table.ID, TableName: table.TableName}
		}
		c := &comparison{Watcher: w, table: table, stored: &now.Signatures[i], horizon: was.Horizon}
		_ = json.Unmarshal(s.Source, &c.was) // A new table has none.
		now.Signatures[i], all[table.ID], c.is = s, c, c.was
		if version := versions[table.ID]; version != "" && version+rules != c.was.Version { // A table that was dropped keeps its last.
			c.is, changed = signature{Version: version + rules}, append(changed, c)
		}
	}
	for some := range slices.Chunk(changed, watchedTables) {
		if err := w.compare(ctx, some); err != nil {
			return now, err
		}
	}
	for partition, table := range w.Written {
		if c := all[table]; c == nil || c.was.Version == "" || c.was.Files[partition].Node != "" || slices.Contains(c.was.Gone, partition) {
			delete(w.Written, partition)
		} else if c.is.Files[partition].Node == "" {
			c.stalePart("one of its partitions came and went between two runs", nil, true)
			c.is.Gone = append(c.is.Gone, partition)
			c.stored.Source = capture.MarshalDetails(c.is)
		}
	}
	for i, table := range w.Tables {
		_, now.Signatures[i].Plain = all[table.ID].is.Files[table.ID]
		now.Stale = append(now.Stale, all[table.ID].stale...)
	}
	return now, nil
}

func (w *Watcher) compare(ctx context.Context, some []*comparison) error {
	var ids []string
	for _, c := range some {
		ids = append(ids, c.table.ID)
	}
	storage := map[string]*storageFacts{}
	if err := w.Main.Read(ctx, &storage, Query(storageFactsSQL, ArrayOf(ids))); err != nil {
		return err
	}
	catalog, err := LoadCatalog(ctx, w.Main, w.Publication, ids)
	for i := 0; i < len(some) && err == nil; i++ {
		c := some[i]
		if c.catalog, c.facts, c.now = catalog, storage[c.table.ID], catalog.Table(c.table.ID); c.facts != nil && c.now != nil {
			err = c.run(ctx)
		}
		c.catalog, c.facts, c.now = nil, nil, nil
	}
	return err
}

// survives reports whether a file has a row from before the horizon. VACUUM FULL and CLUSTER keep each
// row's transaction, and neither a TRUNCATE nor a rewrite by ALTER TABLE does. In doubt it reports false.
func (c *comparison) survives(ctx context.Context, file, where string) (old bool, _ error) {
	if c.horizon == 0 {
		return false, nil
	}
	const probed = 1000
	sql := fmt.Sprintf(`SELECT to_json(EXISTS (SELECT FROM (SELECT xmin FROM %s WHERE tableoid = $1::oid%s LIMIT %d) some_rows
		WHERE (xmin::text::bigint - $2::bigint) & 4294967295 > (SELECT txid_snapshot_xmax(txid_current_snapshot()) - $2::bigint)))`, c.now.From(), where, probed)
	limits := Query(`SELECT NULL WHERE set_config('lock_timeout', $1, true) || set_config('statement_timeout', $2, true) IS NULL`,
		Milliseconds(c.Settings.SnapshotLockTimeout), Milliseconds(c.Settings.SnapshotStatementTimeout))
	if err := c.Side.Read(ctx, &old, limits, Query(sql, file, strconv.FormatUint(c.horizon, 10))); ctx.Err() != nil {
		return false, err
	}
	return old, nil
}
