package pg

import (
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/poller/internal/envelope"
)

// level is a partition's place in the table above it. Column is empty unless that is divided by one plain column.
type level struct{ Column, Bound string }

// bound is an events.Bound by its column's number, which stays through a rename. Its JSON is a stored format.
type bound struct {
	Number int      `json:"column"`
	From   string   `json:"from,omitempty"`
	To     string   `json:"to,omitempty"`
	In     []string `json:"in,omitempty"`
}

var (
	boundValue = regexp.MustCompile(`'(?:[^']|'')*'|[^\s,()']+`)
	// plainValue is a number, a day, or a whole second, which every mode of an event keeps on its side of the bound.
	plainValue = regexp.MustCompile(`^(-?\d+(\.\d+)?|\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\+00)?)?)$`)

	orderedTypes = []uint32{pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID, pgtype.NumericOID, pgtype.DateOID, pgtype.TimestampOID, pgtype.TimestamptzOID}
	listedTypes  = []uint32{pgtype.TextOID, pgtype.VarcharOID, pgtype.UUIDOID, pgtype.BoolOID}
)

// boundsOf leaves out what a consumer could not evaluate. That only widens the part, which is then read whole.
func (c *comparison) boundsOf(levels []level) (bounds []bound) {
	for _, l := range levels {
		i := slices.IndexFunc(c.now.Columns, func(column Column) bool { return column.Name == l.Column })
		if i < 0 || c.hides(&c.now.Columns[i]) {
			continue
		}
		typeID := c.catalog.Base(c.now.Columns[i].ColumnType).TypeID
		ordered := slices.Contains(orderedTypes, typeID) && (typeID != pgtype.NumericOID || c.Settings.DecimalHandlingMode != "double")
		if b, ok := parseBound(l.Bound, ordered); ok && (ordered || slices.Contains(listedTypes, typeID)) {
			b.Number = i + 1
			bounds = append(bounds, b)
		}
	}
	return bounds
}

// parseBound reads FOR VALUES FROM (…) TO (…), and FOR VALUES IN (…). A backslash depends on the session's settings.
func parseBound(text string, ordered bool) (b bound, ok bool) {
	words := boundValue.FindAllString(text, -1)
	value := func(word string) string {
		if word[0] == '\'' {
			word = strings.ReplaceAll(word[1:len(word)-1], "''", "'")
		}
		if ordered && !plainValue.MatchString(word) {
			return ""
		}
		return word
	}
	switch {
	case len(words) < 4 || strings.ContainsAny(text, `\`+escape):
	case ordered && len(words) == 6 && words[2] == "FROM":
		b.From, b.To = value(words[3]), value(words[5])
	case words[2] == "IN" && !slices.Contains(words, "NULL"):
		for _, word := range words[3:] {
			if b.In = append(b.In, value(word)); ordered && value(word) == "" {
				return b, false
			}
		}
	}
	return b, b.From != "" || b.To != "" || b.In != nil
}

func (c *comparison) hides(column *Column) bool {
	former, hidden := c.Hidden[c.table.ID][column.Number]
	names := []string{envelope.Qualify(c.now.TableName, column.Name), envelope.Qualify(c.table.TableName, column.Name)}
	if hidden {
		names = append(names, former)
	}
	return c.Settings.Treatment(names...).Hides()
}

// describe gives bounds as a condition, and as consumers get them.
func (c *comparison) describe(bounds []bound) (where string, described []events.Bound) {
	literal := func(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
	var conditions []string
	for _, b := range bounds {
		column := c.now.Live(b.Number)
		if column == nil || c.hides(column) {
			continue
		}
		name := Identifier(column.Name)
		if b.From != "" {
			conditions = append(conditions, name+" >= "+literal(b.From))
		}
		if b.To != "" {
			conditions = append(conditions, name+" < "+literal(b.To))
		}
		var values []string
		for _, value := range b.In {
			values = append(values, literal(value))
		}
		if values != nil {
			conditions = append(conditions, name+" IN ("+strings.Join(values, ", ")+")")
		}
		described = append(described, events.Bound{Column: column.Name, From: b.From, To: b.To, In: b.In})
	}
	return strings.Join(conditions, " AND "), described
}
