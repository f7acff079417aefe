package triggers

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/rowferry/rowferry/poller/internal/mysql"
)

// mysqlGrants are what a session's account may do, with its active roles. Only SHOW GRANTS includes those.
type mysqlGrants struct {
	database string
	grants   []mysqlGrant
}

// mysqlGrant is on the server, on the captured database, or on one of its tables.
type mysqlGrant struct {
	privileges []string
	global     bool
	table      string
	// ofRole is known only on MariaDB, where a trigger runs without its definer's roles.
	ofRole bool
}

// mysqlRight is a privilege on a table, or on the database if that is empty.
type mysqlRight struct{ privilege, table string }

const (
	grantOption = "GRANT OPTION"
	mysqlName   = "(`(?:[^`]|``)*`|[^`.@ ]+)"
)

var (
	columnPrivilege = regexp.MustCompile("[A-Z]+ \\((?:`(?:[^`]|``)+`|[^`)])+\\)")
	grantLine       = regexp.MustCompile(`^GRANT ([A-Z_, ]*) ON ` + mysqlName + `\.` + mysqlName + ` TO ` + mysqlName + `(@)?`)
	patternPart     = regexp.MustCompile(`(?s)\\?.`)
)

func loadMySQLGrants(ctx context.Context, db *mysql.Session, database string) (*mysqlGrants, error) {
	rows, err := db.Texts(ctx, "SHOW GRANTS")
	g := &mysqlGrants{database: database}
	for _, row := range rows {
		g.add(row[0])
	}
	return g, err
}

func (g *mysqlGrants) add(line string) {
	parts := grantLine.FindStringSubmatch(columnPrivilege.ReplaceAllString(line, ""))
	if parts == nil {
		return
	}
	grant, database := mysqlGrant{privileges: strings.Split(strings.ReplaceAll(parts[1], ", ", ","), ","), global: parts[2] == "*"}, mysql.Unquote(parts[2])
	if grant.ofRole = parts[5] == "" && parts[4] != "PUBLIC"; parts[3] != "*" {
		grant.table = mysql.Unquote(parts[3])
	}
	if strings.Contains(line, " WITH "+grantOption) {
		grant.privileges = append(grant.privileges, grantOption)
	}
	if grant.global || strings.EqualFold(database, g.database) || grant.table == "" && matchesLike(database, g.database) {
		g.grants = append(g.grants, grant)
	}
}

func matchesLike(pattern, name string) bool {
	matches, _ := regexp.MatchString("(?is)^"+patternPart.ReplaceAllStringFunc(pattern, func(part string) string {
		switch part {
		case "%":
			return ".*"
		case "_":
			return "."
		}
		return regexp.QuoteMeta(strings.TrimPrefix(part, `\`))
	})+"$", name)
	return matches
}

// has errs toward yes, since the server has the last word. Every account has some grant, so none means that they were not understood.
func (g *mysqlGrants) has(right mysqlRight) bool {
	return g.grants == nil || slices.ContainsFunc(g.grants, func(grant mysqlGrant) bool {
		return (grant.table == "" || strings.EqualFold(grant.table, right.table)) && grant.allows(right.privilege)
	})
}

// hasGlobal reports whether it has one of these on the whole server.
func (g *mysqlGrants) hasGlobal(privileges ...string) bool {
	return g.grants == nil || slices.ContainsFunc(g.grants, func(grant mysqlGrant) bool { return grant.global && slices.ContainsFunc(privileges, grant.allows) })
}

func (g mysqlGrant) allows(privilege string) bool {
	return slices.Contains(g.privileges, privilege) || privilege != grantOption && slices.Contains(g.privileges, "ALL PRIVILEGES")
}

func (g *mysqlGrants) withoutRoles() *mysqlGrants {
	return &mysqlGrants{g.database, slices.DeleteFunc(slices.Clone(g.grants), func(grant mysqlGrant) bool { return grant.ofRole })}
}

// lacking returns those of the rights that it does not have.
func (g *mysqlGrants) lacking(rights []mysqlRight) []mysqlRight {
	return slices.DeleteFunc(slices.Clone(rights), g.has)
}

func rightsOn(table string, privileges ...string) (rights []mysqlRight) {
	for _, privilege := range privileges {
		rights = append(rights, mysqlRight{privilege, table})
	}
	return rights
}
