package merge

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/rowferry/rowferry/poller/warehouse"
	"github.com/rowferry/rowferry/shared/settings"
)

// ArchiveCursor names no shard. It holds WAREHOUSE_ARCHIVE_TABLES as it was last set, and is absent from the warehouses of early releases.
const ArchiveCursor = "rowferry:archive"

// The values of warehouse.ArchiveNote, in the order in which they follow each other.
const (
	// held says that the marked rows wait for WAREHOUSE_ARCHIVE_TABLES to be set.
	held    = "held"
	settled = "settled"
)

// UseArchive takes up which tables are archives. It returns what ArchiveCursor should hold, which is empty while nobody has said.
func (c *Catalog) UseArchive(cursors map[string]string) (cursor string, _ error) {
	switch cursor = cursors[ArchiveCursor]; {
	case c.settings.WarehouseArchiveTables.IsSet():
		cursor = c.settings.WarehouseArchiveTables.String()
	case len(cursors) == 0:
		cursor = "none"
	}
	if err := c.archive.Decode(cursor); err != nil {
		return "", warehouse.Stopf("the warehouse's cursor %s is damaged: set ROWFERRY_WAREHOUSE_ARCHIVE_TABLES", ArchiveCursor)
	}
	if _, can := c.engine.(warehouse.Sweeper); !can && !c.archive.Empty() {
		return "", settings.Errorf("this kind of warehouse cannot keep the rows of old partitions: set ROWFERRY_WAREHOUSE_ARCHIVE_TABLES to none")
	}
	return cursor, nil
}

// IsArchive comes after UseArchive.
func (c *Catalog) IsArchive(source settings.TableName) bool { return c.archive.Match(source) }

func (t *Target) mayHold() bool { return t.Notes[warehouse.ArchiveNote] == held }

// Staleness says why a table is not as the source's until a snapshot or a person has acted, with the fix. It is empty for most.
func (c *Catalog) Staleness(ctx context.Context, t *Target) (string, error) {
	if _, problem := t.lacks(); problem != "" {
		return fmt.Sprintf("it %s, and waits for a snapshot: if `rowferry status` shows none, run `rowferry snapshot %s`", problem, t.Source), nil
	}
	if !t.mayHold() {
		return "", nil
	}
	_, found, err := c.engine.Exposed(ctx, &t.Table, warehouse.Secret{Column: warehouse.Column{Name: warehouse.ArchivedColumn}})
	if !found {
		return "", err
	}
	return "it keeps rows that may be of old partitions: name it in ROWFERRY_WAREHOUSE_ARCHIVE_TABLES to keep them for good, or set that to none to remove them", err
}

// IsArchived reports whether a row is one that the source no longer has.
func (t *Target) IsArchived(row *warehouse.Row) bool {
	return t.Archives() && len(row.Values[len(t.Columns)-1]) > 0 && row.Values[len(t.Columns)-1][0] == 't'
}

// allowArchive gives a table the column that marks archived rows.
func (c *Catalog) allowArchive(ctx context.Context, t *Target, note string) error {
	if err := c.Note(ctx, t, warehouse.ArchiveNote, note); err != nil {
		return err
	}
	if err := c.build(t); err != nil {
		return err
	}
	return c.engine.Ensure(ctx, &t.Table)
}

// decide keeps or removes the rows that were held, once the setting says which.
func (c *Catalog) decide(ctx context.Context, t *Target) error {
	if !t.mayHold() || !c.archive.IsSet() || !t.Exists {
		return nil
	}
	if err := c.allowArchive(ctx, t, held); err != nil {
		return err
	}
	if !c.archive.Match(t.Source) {
		below := t.Notes[HorizonNote] // It is past the sweeps whose notes are gone.
		for name := range notesWith(t.Notes, partsNote) {
			below = max(below, sweptBelow(name))
		}
		if _, err := c.sweepParts(ctx, t, []warehouse.Sweep{{Below: below, Action: warehouse.DeleteArchived}}); err != nil {
			return err
		}
	}
	return c.Note(ctx, t, warehouse.ArchiveNote, settled)
}

// truncate puts off an archive's, until it is known which partitions were dropped before.
func (c *Catalog) truncate(ctx context.Context, t *Target, ch *Change) error {
	if !c.archive.Match(t.Source) {
		return c.Purge(ctx, t, ch.Position)
	}
	if ch.Position <= t.Floor {
		return nil
	}
	if err := c.revisit(ctx, t.Source); err != nil {
		return err
	}
	return c.Note(ctx, t, truncatedNote, fmt.Sprint(ch.Position, " ", ch.Committed))
}

// truncation returns the one that was put off, if there is one.
func (t *Target) truncation() (position string, committed time.Time) {
	position, text, _ := strings.Cut(t.Notes[truncatedNote], " ")
	if position <= t.Floor {
		return "", time.Time{}
	}
	micros, _ := strconv.ParseInt(text, 10, 64)
	return position, time.UnixMicro(micros)
}
