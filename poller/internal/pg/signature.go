package pg

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// signature is the Source of a state.Signature. Its JSON is a stored format.
type signature struct {
	// Version changes with any of the table's rows in the catalog, and Attributes with those of its columns.
	Version    string `json:"version"`
	Attributes string `json:"attributes"`
	// Names is a hash of the columns' names. Types holds each column's base type by its number, and zero once it is dropped.
	Names string   `json:"names"`
	Types []uint32 `json:"types"`
	Key   []int    `json:"key,omitempty"`
	// Labels is a hash of its enums' labels up to LastLabel, and Composites one of its composite types.
	Labels     string `json:"labels,omitempty"`
	LastLabel  uint32 `json:"last_label,omitempty"`
	Composites string `json:"composites,omitempty"`
	// Files are by the ID of the table, or of each of its partitions.
	Files map[string]file `json:"files,omitempty"`
	// Gone holds the partitions that it has lost, for as long as the backlog may have their changes.
	Gone []string `json:"gone,omitempty"`
}

// file is where a table or a partition keeps its rows.
type file struct {
	Node string `json:"node"`
	// Attached changes if it or a partition above it is detached and attached again. CrashedAt is set if it is unlogged.
	Attached  string  `json:"attached,omitempty"`
	CrashedAt string  `json:"crashed_at,omitempty"`
	Bounds    []bound `json:"bounds,omitempty"`
}

// storageFacts is what LoadCatalog does not tell.
type storageFacts struct {
	Attributes, Composites string
	Labels                 []struct {
		ID    uint32
		Label string
	}
	Files []struct {
		ID, Node, Attached, CrashedAt string
		// Writer is the transaction that last wrote its row of pg_class.
		Writer uint32
		// Born says that it was made as a partition, and so has had no row that the table lacked.
		Born   bool
		Levels []level
	}
}

// It locks no table. Attaching a table rewrites its columns' rows, but not those of its system columns.
const storageFactsSQL = `SELECT json_object_agg(c.oid, json_build_object(
	'attributes', (SELECT ` + rowVersions + ` FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0),
	'labels', (SELECT json_agg(json_build_object('id', oid::bigint, 'label', enumlabel) ORDER BY oid) FROM pg_enum WHERE enumtypid = ANY (used.types)),
	'composites', (SELECT string_agg(concat(attrelid, ':', attnum), ' ' ORDER BY attrelid, attnum) FROM pg_type t JOIN pg_attribute ON attrelid = typrelid
		WHERE t.oid = ANY (used.types) AND attnum > 0 AND NOT attisdropped),
	'files', (WITH RECURSIVE tree (member, attached, born, levels) AS (
			SELECT c.oid, '', true, '[]'::jsonb
			UNION ALL SELECT inhrelid, concat(attached, ' ', i.xmin),
				(born OR member = c.oid) AND EXISTS (SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
					WHERE attrelid = inhrelid AND own.attnum > 0 AND system.attnum = -1 AND own.xmin = system.xmin AND own.cmin = system.cmin),
				levels || jsonb_build_object('bound', (SELECT pg_get_expr(relpartbound, 0) FROM pg_class WHERE oid = inhrelid),
					'column', (SELECT attname FROM pg_partitioned_table JOIN pg_attribute ON attrelid = partrelid AND attnum = partattrs[0]
						JOIN pg_opclass o ON o.oid = partclass[0] AND opcdefault
						WHERE partrelid = member AND partnatts = 1 AND NOT EXISTS (SELECT FROM pg_collation WHERE oid IN (attcollation, partcollation[0]) AND NOT collisdeterministic)))
			FROM tree JOIN pg_inherits i ON inhparent = member WHERE c.relkind = 'p')
		SELECT json_agg(json_build_object('id', oid, 'node', relfilenode, 'attached', trim(attached), 'writer', leaf.xmin::text::bigint, 'born', born, 'levels', levels,
			'crashedAt', CASE WHEN relpersistence = 'u' THEN concat(` + crashedAt + `, '.') END) ORDER BY oid)
		FROM tree JOIN pg_class leaf ON oid = member WHERE relkind = 'r')))
FROM pg_class c, LATERAL (WITH RECURSIVE reached (type) AS (
		SELECT atttypid FROM pg_attribute WHERE attrelid = c.oid AND atttypid >= 16384 AND NOT attisdropped
		UNION SELECT part FROM reached JOIN pg_type t ON t.oid = type, unnest(ARRAY[typbasetype, typelem]
			|| array(SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0) || array(SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid)) part
		WHERE part >= 16384)
	SELECT array(TABLE reached) AS types) used
WHERE c.oid = ANY ($1::oid[])`

// comparison is that of one table with its signature.
type comparison struct {
	*Watcher
	table   state.Table
	stored  *state.Signature
	horizon uint64
	was, is signature

	catalog *Catalog
	now     *Table
	facts   *storageFacts
	stale   []state.Stale
}

func (c *comparison) run(ctx context.Context) error {
	c.sign()
	c.stored.TableName, c.stored.Source = c.now.TableName, capture.MarshalDetails(c.is)
	if c.was.Version == "" {
		return nil
	}
	if err := c.compareFiles(ctx); err != nil {
		return err
	}
	if reason := c.changedValues(); reason != "" {
		c.stalePart(reason, nil, false)
	} else if c.is.Names != c.was.Names || !slices.Equal(c.is.Types, c.was.Types) {
		c.stale = append(c.stale, state.Stale{Table: c.table.ID, Reason: "its columns changed", Where: events.NoRows})
	}
	return nil
}

func (c *comparison) sign() {
	is, names := &c.is, ""
	for _, column := range c.now.Columns {
		base := c.catalog.Base(column.ColumnType).TypeID
		if base == pgtype.VarcharOID {
			base = pgtype.TextOID
		}
		is.Types, names = append(is.Types, base), names+column.Name+"\x00"
	}
	is.Attributes, is.Names, is.Key, is.Files = c.facts.Attributes, capture.ShortHash(names), c.now.KeyNumbers(), map[string]file{}
	if last := len(c.facts.Labels) - 1; last >= 0 {
		is.LastLabel = c.facts.Labels[last].ID
		is.Labels = c.labelsThrough(is.LastLabel)
	}
	is.Composites = c.facts.Composites
	for _, f := range c.facts.Files {
		is.Files[f.ID] = file{Node: f.Node, Attached: f.Attached, CrashedAt: f.CrashedAt, Bounds: c.boundsOf(f.Levels)}
	}
	if c.table.Barrier != "" {
		is.Gone = c.was.Gone
	}
	for _, id := range slices.Sorted(maps.Keys(c.was.Files)) {
		if is.Files[id].Node == "" {
			is.Gone = append(is.Gone, id)
		}
	}
}

// labelsThrough leaves out the labels that were added later, which no earlier row can have had.
func (c *comparison) labelsThrough(last uint32) string {
	var text []byte
	for _, label := range c.facts.Labels {
		if label.ID <= last {
			text = fmt.Appendf(text, "%d %q", label.ID, label.Label)
		}
	}
	return capture.ShortHash(string(text))
}

// changedValues says why rows that were not rewritten would now have other events, or is empty.
func (c *comparison) changedValues() string {
	for i, is := range c.is.Types {
		switch column := c.now.Columns[i]; {
		case column.Dropped:
		case i >= len(c.was.Types) && column.Generated != "":
			return fmt.Sprintf("the generated column %q was added", column.Name)
		case i < len(c.was.Types) && is != c.was.Types[i] && (is != pgtype.TimestamptzOID || c.was.Types[i] != pgtype.TimestampOID):
			return fmt.Sprintf("the column %q has another type", column.Name)
		}
	}
	// A column that comes or goes brings its types with it, which is taken for a change of those.
	switch {
	case !slices.Equal(c.is.Key, c.was.Key):
		return "its key changed"
	case c.was.Labels != "" && c.is.Labels != "" && c.labelsThrough(c.was.LastLabel) != c.was.Labels:
		return "the labels of its enums changed"
	case c.was.Composites != "" && c.is.Composites != "" && c.is.Composites != c.was.Composites:
		return "its composite types changed"
	}
	return ""
}

func (c *comparison) compareFiles(ctx context.Context) error {
	for _, id := range slices.Sorted(maps.Keys(c.was.Files)) {
		if was, is := c.was.Files[id], c.is.Files[id]; is.Node == "" || is.Attached != was.Attached && !reflect.DeepEqual(is.Bounds, was.Bounds) {
			c.stalePart("one of its partitions was dropped or detached", was.Bounds, true)
		}
	}
	for _, f := range c.facts.Files {
		was, is, reason := c.was.Files[f.ID], c.is.Files[f.ID], ""
		switch altered := c.is.Attributes != c.was.Attributes; {
		case was.Node == "" && f.Born && f.Node == f.ID:
		case was.Node == "" || is.Attached != was.Attached:
			c.stalePart("a partition was attached to it", is.Bounds, false)
		case is.CrashedAt != was.CrashedAt && was.CrashedAt != "":
			reason = "it is unlogged, and the server has crashed"
		case is.Node == was.Node:
		case altered:
			reason = "ALTER TABLE rewrote its rows"
		case f.ID != c.table.ID && f.Writer != c.Truncated[c.table.ID]: // The truncation of a whole table has an event.
			reason = "one of its partitions was truncated"
		}
		if reason == "" {
			continue
		}
		where, _ := c.describe(is.Bounds)
		if where != "" {
			where = " AND " + where
		}
		if old, err := c.survives(ctx, f.ID, where); err != nil {
			return err
		} else if !old {
			c.stalePart(reason, is.Bounds, false)
		}
	}
	return nil
}

func (c *comparison) stalePart(reason string, bounds []bound, retired bool) {
	entry := state.Stale{Table: c.table.ID, Reason: reason, Part: events.Part{Retired: retired}}
	if entry.Where, entry.Bounds = c.describe(bounds); !slices.ContainsFunc(c.stale, func(other state.Stale) bool { return reflect.DeepEqual(other, entry) }) {
		c.stale = append(c.stale, entry)
	}
}
