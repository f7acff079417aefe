package triggers

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/mysql"
	"github.com/rowferry/rowferry/poller/internal/state"
)

// watch compares the layouts that the triggers record, so a table's snapshot follows their renewal. It uses the catalog that list has read.
func (m *mysqlEngine) watch(_ context.Context, c *checkpoint, known poller.Watched) (now poller.Watched, _ error) {
	stored := map[string]state.Signature{}
	for _, signature := range known.Signatures {
		stored[signature.Table] = signature
	}
	for _, captured := range c.tables {
		signature, seen := stored[captured.ID]
		if !seen {
			signature = state.Signature{Table: captured.ID, TableName: captured.TableName}
		}
		if table := m.polled.tables[captured.ID]; table != nil && table.recorded != nil {
			// A signature's Source is the ID of a layout, which the log keeps.
			var was string
			_ = json.Unmarshal(signature.Source, &was) // A new table has none.
			is := table.triggers[len(table.triggers)-1].layout
			if reason := alteration(m.polled.layouts[[2]string{captured.ID, was}], table.recorded); was != "" && was != is && reason != "" {
				now.Stale = append(now.Stale, state.Stale{Table: captured.ID, Reason: reason})
			}
			signature.TableName, signature.Source, signature.Plain = m.polled.name(table.Name), capture.MarshalDetails(is), !table.Partitioned
		}
		now.Signatures = append(now.Signatures, signature)
	}
	return now, nil
}

// alteration says why a table's rows may have changed without events between two layouts, or is empty.
// MySQL does not tell a rename from a drop and an addition, so a column counts by its place.
func alteration(was, is *mysql.Layout) string {
	if was == nil {
		return "its triggers were made anew"
	}
	if !slices.Equal(was.Key, is.Key) {
		return "its key changed"
	}
	earlier := was.Columns
	for _, column := range is.Columns {
		i := slices.IndexFunc(earlier, func(c mysql.Column) bool { return c.Name == column.Name })
		if i < 0 {
			return fmt.Sprintf("the column %q is new, or has moved", column.Name)
		}
		if earlier[i].Declared != column.Declared && !widens(earlier[i].Declared, column.Declared) {
			return fmt.Sprintf("the column %q has another type", column.Name)
		}
		earlier = earlier[i+1:]
	}
	return ""
}

func widens(was, is string) bool {
	var before, after int
	_, wasErr := fmt.Sscanf(was, "varchar(%d)", &before)
	_, isErr := fmt.Sscanf(is, "varchar(%d)", &after)
	return wasErr == nil && isErr == nil && after >= before
}
