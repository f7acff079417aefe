package triggers

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/capture"
	"github.com/rowferry/rowferry/poller/internal/mysql"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/values"
	"github.com/rowferry/rowferry/poller/internal/wording"
	"github.com/rowferry/rowferry/shared/settings"
)

// mysqlLayout is a table's definition. The log keeps that of every trigger, so its JSON is a stored format.
type mysqlLayout struct {
	Table   string        `json:"table"`
	Columns []mysqlColumn `json:"columns"`
	Key     []string      `json:"key,omitempty"`
}

type mysqlColumn struct {
	Name string `json:"name"`
	values.MySQLType
	charset, collation string
	generated          bool
	// denied says that the user has no right on it, and so does not see its type.
	denied bool
}

// id changes with whatever makes a table need new triggers.
func (l *mysqlLayout) id() string {
	text := l.Table + "\x00" + strings.Join(l.Key, "\x00")
	for _, column := range l.Columns {
		text += "\x00" + column.Name + "\x00" + column.Declared
	}
	return shortHash(text)
}

// callingID is the id of triggers that call the log's procedure. It lets them replace the others as those of a new layout do.
func (l *mysqlLayout) callingID() string { return shortHash(l.id() + " calling") }

// column ignores letter case, as a trigger does. It returns nil if the layout or the column is missing.
func (l *mysqlLayout) column(name string) *mysqlColumn {
	if l == nil {
		return nil
	}
	if i := slices.IndexFunc(l.Columns, func(c mysqlColumn) bool { return strings.EqualFold(c.Name, name) }); i >= 0 {
		return &l.Columns[i]
	}
	return nil
}

// mysqlCatalog is the database's tables, and the layouts that the log has, by token and ID.
type mysqlCatalog struct {
	database string
	// tables are by ID. Only those that are wanted or have triggers have columns.
	tables  map[string]*mysqlTable
	layouts map[[2]string]*mysqlLayout
	// own holds the names of rowferry's tables.
	own []string
}

type mysqlTable struct {
	mysqlLayout
	engine string
	// ordered says that an index has the whole of Key, and can divide the table.
	ordered  bool
	triggers []mysqlTrigger
	// token is that of a complete set of triggers, and recorded is the layout of its newest.
	token    string
	recorded *mysqlLayout
}

// loadMySQLCatalog describes the tables for which wanted holds, and lists the others.
func loadMySQLCatalog(ctx context.Context, db *mysql.Session, log mysqlLog, wanted func(t *mysqlTable, database string) bool) (*mysqlCatalog, error) {
	c := &mysqlCatalog{tables: map[string]*mysqlTable{}, layouts: map[[2]string]*mysqlLayout{}}
	byName := map[string]*mysqlTable{}
	var failure error
	each := func(query string, visit func(row []string)) {
		if failure == nil {
			var rows [][]string
			rows, failure = db.Texts(ctx, query)
			for _, row := range rows {
				visit(row)
			}
		}
	}
	each(`SELECT DATABASE(), table_name, engine, table_comment FROM (SELECT 1) one LEFT JOIN
		(SELECT table_name, engine, table_comment FROM information_schema.tables WHERE table_schema = DATABASE() AND table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')) t ON TRUE`, func(row []string) {
		if c.database = row[0]; row[3] == mark {
			c.own = append(c.own, row[1])
		} else if row[1] != "" {
			byName[row[1]] = &mysqlTable{mysqlLayout: mysqlLayout{Table: row[1]}, engine: row[2]}
		}
	})
	each(`SELECT event_object_table, trigger_name, created FROM information_schema.triggers WHERE event_object_schema = DATABASE() ORDER BY action_order`, func(row []string) {
		if trigger, ours := log.parseTrigger(row[1]); ours && byName[row[0]] != nil {
			trigger.created = row[2]
			byName[row[0]].triggers = append(byName[row[0]].triggers, trigger)
		}
	})
	if slices.Contains(c.own, log.table("layouts")) {
		each(log.sql(`SELECT token, layout, definition FROM #layouts`), func(row []string) {
			if layout := new(mysqlLayout); json.Unmarshal([]byte(row[2]), layout) == nil {
				c.layouts[[2]string{row[0], row[1]}] = layout
			}
		})
	}
	for _, table := range byName {
		if c.tables[table.identify(c)] = table; failure == nil && wanted(table, c.database) {
			if failure = table.load(ctx, db); failure == nil {
				failure = table.loadDenied(ctx, db)
			}
		}
	}
	if failure != nil {
		return nil, fmt.Errorf("reading the tables' definitions and triggers: %w", failure)
	}
	return c, nil
}

// load takes the primary key, or else the first unique one whose columns are all NOT NULL.
func (t *mysqlTable) load(ctx context.Context, db *mysql.Session) error {
	where := "table_schema = DATABASE() AND table_name = " + mysql.Literal(t.Table)
	columns, err := db.Texts(ctx, `SELECT column_name, data_type, column_type, is_nullable, character_set_name, collation_name, generation_expression, table_name
		FROM information_schema.columns WHERE `+where+` ORDER BY ordinal_position`)
	if err != nil {
		return err
	}
	for _, row := range columns {
		if row[7] == t.Table { // The comparison above may ignore letter case.
			t.Columns = append(t.Columns, mysqlColumn{row[0], values.MySQLType{Name: row[1], Declared: row[2], Nullable: row[3] == "YES"}, row[4], row[5], row[6] != "", false})
		}
	}
	parts, err := db.Texts(ctx, `SELECT index_name, column_name, sub_part IS NULL AND index_type = 'BTREE', table_name
		FROM information_schema.statistics WHERE `+where+` AND non_unique = 0 ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index`)
	parts = slices.DeleteFunc(parts, func(row []string) bool { return row[3] != t.Table })
	for len(parts) > 0 && t.Key == nil {
		var key []string
		usable, ordered := true, true
		for index := parts[0][0]; len(parts) > 0 && parts[0][0] == index; parts = parts[1:] {
			column := t.column(parts[0][1])
			key, usable, ordered = append(key, parts[0][1]), usable && column != nil && !column.Nullable, ordered && parts[0][2] == "1"
		}
		if usable {
			t.Key, t.ordered = key, ordered
		}
	}
	return err
}

var columnLine = regexp.MustCompile("(?m)^  (`(?:[^`]|``)+`) ")

// loadDenied adds the columns that the catalog leaves out for a user with grants on only some, so that they do not pass for dropped.
func (t *mysqlTable) loadDenied(ctx context.Context, db *mysql.Session) error {
	if t.recorded != nil && !slices.ContainsFunc(t.recorded.Columns, func(c mysqlColumn) bool { return t.column(c.Name) == nil }) {
		return nil
	}
	definition, err := db.Texts(ctx, "SHOW CREATE TABLE "+mysql.Identifier(t.Table))
	if mysql.Denied(err) || mysql.HasNumber(err, mysql.NoSuchTable) {
		return nil
	} else if err != nil {
		return err
	}
	for place, line := range columnLine.FindAllStringSubmatch(definition[0][1], -1) {
		if name := mysql.Unquote(line[1]); t.column(name) == nil {
			column := mysqlColumn{Name: name, MySQLType: values.MySQLType{Name: "text", Declared: "text", Nullable: true}}
			if recorded := t.recorded.column(name); recorded != nil {
				column = *recorded
			}
			column.denied = true
			t.Columns = slices.Insert(t.Columns, min(place, len(t.Columns)), column)
		}
	}
	return nil
}

// identify returns the table's ID, which is its token if it has triggers.
func (t *mysqlTable) identify(c *mysqlCatalog) string {
	for _, trigger := range t.triggers {
		ops := map[string]bool{}
		for _, other := range t.triggers {
			if other.token == trigger.token {
				ops[other.op] = true
			}
		}
		if len(ops) == len(mysqlEvents) {
			t.token, t.recorded = trigger.token, c.layouts[[2]string{trigger.token, trigger.layout}]
		}
	}
	switch {
	case t.token != "":
		return t.token
	case t.triggers != nil:
		return t.triggers[0].token
	}
	return plainID(t.Table)
}

// plainID is that of a table without triggers.
func plainID(name string) string { return "table " + name }

// binding holds the time at which each trigger was made, so it shows one that was dropped and made again.
func (t *mysqlTable) binding() string {
	var parts []string
	for _, trigger := range t.triggers {
		parts = append(parts, trigger.layout+"_"+trigger.op+"="+shortHash(trigger.created))
	}
	slices.Sort(parts)
	return strings.Join(parts, " ")
}

func mysqlContinues(was, is string) bool {
	return !slices.ContainsFunc(strings.Fields(is), func(part string) bool {
		name, _, _ := strings.Cut(part, "=")
		return strings.Contains(was, name+"=") && !strings.Contains(was, part)
	})
}

// records reports whether it has one set of triggers, of this layout.
func (t *mysqlTable) records(id string) bool {
	return t.recorded != nil && !slices.ContainsFunc(t.triggers, func(trigger mysqlTrigger) bool { return trigger.layout != id || trigger.token != t.token })
}

// difference is empty if the triggers record the table as it is.
func (t *mysqlTable) difference() string {
	if t.token == "" || t.records(t.id()) || t.records(t.callingID()) {
		return ""
	}
	var changes []string
	if t.recorded != nil {
		for _, column := range t.recorded.Columns {
			if now := t.column(column.Name); now == nil {
				changes = append(changes, column.Name+" was dropped or renamed")
			} else if now.Declared != column.Declared {
				changes = append(changes, column.Name+" has another type")
			}
		}
		for _, column := range t.Columns {
			if t.recorded.column(column.Name) == nil {
				changes = append(changes, column.Name+" is new")
			}
		}
	}
	if changes == nil {
		return "are not those that it needs now"
	}
	return "are older than its columns (" + wording.ListSome(changes) + ")"
}

func (c *mysqlCatalog) name(table string) settings.TableName {
	return settings.TableName{Schema: c.database, Name: table}
}

func (c *mysqlCatalog) listing() *listing {
	l := &listing{Database: c.database, continues: mysqlContinues, outdated: map[string]string{}, mysql: c}
	for id, table := range c.tables {
		l.Tables = append(l.Tables, capture.Listed{ID: id, TableName: c.name(table.Table), Published: table.token != "", Binding: table.binding()})
		if difference := table.difference(); difference != "" {
			l.outdated[id] = fmt.Sprintf("the triggers on %s %s", c.name(table.Table), difference)
		}
	}
	slices.SortFunc(l.Tables, func(a, b capture.Listed) int { return strings.Compare(a.Name, b.Name) })
	l.Index()
	return l
}

func (m *mysqlEngine) concerns(t *mysqlTable, database string) bool {
	return t.triggers != nil || m.settings.Tables.Match(settings.TableName{Schema: database, Name: t.Table})
}

func (m *mysqlEngine) list(ctx context.Context, captured []state.Table) (_ *listing, err error) {
	if m.polled, err = loadMySQLCatalog(ctx, &m.main, m.log, m.concerns); err != nil {
		return nil, err
	}
	// The catalog leaves out the triggers that the user has no right to, which must not pass for a gap.
	for _, table := range captured {
		if m.polled.tables[table.ID] != nil {
			continue
		}
		suffix, _, _ := strings.Cut(table.Binding, "=")
		_, err := m.main.Texts(ctx, "SHOW CREATE TRIGGER "+mysql.Identifier(m.log.table(table.ID+"_"+suffix)))
		if mysql.Denied(err) {
			account, err := m.account(ctx)
			return nil, cmp.Or[error](err, &hiddenTriggersError{fmt.Sprintf("the database user may not see the triggers on %s", table), []string{triggerGrant(table.Name, account)}})
		} else if err != nil && !mysql.HasNumber(err, mysql.NoSuchTrigger) {
			return nil, err
		}
	}
	return m.polled.listing(), nil
}

func (m *mysqlEngine) listAsAdmin(ctx context.Context) (*listing, error) {
	administered, err := m.admin.Texts(ctx, "SELECT "+mysqlServerColumns)
	if err != nil {
		return nil, err
	}
	polled, err := m.main.Texts(ctx, "SELECT "+mysqlServerColumns)
	if err != nil {
		return nil, err
	}
	if !slices.Equal(administered[0], polled[0]) {
		return nil, errTwoDatabases
	}
	if m.administered, err = loadMySQLCatalog(ctx, &m.admin, m.log, m.concerns); err != nil {
		return nil, err
	}
	m.access, err = loadMySQLAccess(ctx, &m.admin)
	return m.administered.listing(), err
}
