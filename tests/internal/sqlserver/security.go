package sqlserver

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sqlc-dev/teesql/ast"
)

type login struct {
	name, password     string
	sysadmin, external bool
	seesServerState    bool
}

// principal is a user or a role of a database.
type principal struct {
	name      string
	id        int64
	role      bool
	login     string // folded
	contained *login // of a user that signs in by itself
}

type membership struct{ role, member string }

// securable is the database if it is zero, else a schema, an object or a column.
type securable struct {
	schema string
	object int64
	slot   int
}

type grant struct {
	securable
	permission, grantee string
}

var knownPermissions = []string{
	"select", "insert", "update", "delete", "execute", "alter", "control", "connect", "references", "unmask", "view definition",
	"view database state", "view database performance state", "view server state", "view server performance state",
}

// userIn returns the folded name of the session's user in a database, or "" if it has no access.
func (s *session) userIn(db *database) string {
	if s.login.sysadmin || s.login.name == AdminLogin {
		return "dbo"
	}
	for name, p := range db.principals {
		if p.contained == s.login || p.login == fold(s.login.name) {
			return name
		}
	}
	if db.isSystem() {
		return "guest"
	}
	return ""
}

// identities lists a user and every role that it is in.
func (db *database) identities(user string) []string {
	all := []string{user, "public"}
	if user == "dbo" {
		all = append(all, "db_owner")
	}
	for i := 0; i < len(all); i++ {
		for m := range db.members {
			if m.member == all[i] && !slices.Contains(all, m.role) {
				all = append(all, m.role)
			}
		}
	}
	return all
}

func (s *session) isMember(role string) bool {
	return slices.Contains(s.db.identities(s.userIn(s.db)), fold(role))
}

// can reports whether the session has a permission on a column, on a whole table if c is nil, or on the database if t is too.
func (s *session) can(permission string, t *table, c *column) bool {
	var on securable
	if t != nil {
		on = securable{schema: fold(t.schema), object: t.id}
	}
	if c != nil {
		on.slot = c.slot
	}
	return s.holds(permission, on)
}

func (s *session) holds(permission string, on securable) bool {
	if strings.HasPrefix(permission, "view server") {
		return s.login.sysadmin || s.login.seesServerState || s.login.name == AdminLogin
	}
	user := s.userIn(s.db)
	if user == "dbo" {
		return true
	}
	granted := strings.HasPrefix(permission, "view database") && s.login.seesServerState || permission == "connect"
	implying := []string{permission, "control", strings.Replace(permission, " performance", "", 1)}
	for _, who := range s.db.identities(user) {
		if who == "db_denydatareader" && permission == "select" {
			return false
		}
		granted = granted || who == "db_owner" || who == "db_datareader" && permission == "select" ||
			who == "db_datawriter" && slices.Contains([]string{"insert", "update", "delete"}, permission)
		for _, level := range []securable{{}, {schema: on.schema}, {object: on.object}, {object: on.object, slot: on.slot}} {
			for _, p := range implying {
				allowed, stated := s.db.grants[grant{level, p, who}]
				if stated && !allowed {
					return false
				}
				granted = granted || allowed
			}
		}
	}
	return granted
}

// sees reports whether the catalog shows a table to the session.
func (s *session) sees(t *table) bool {
	return s.can("select", t, nil) || slices.ContainsFunc(t.columns, func(c *column) bool { return s.can("select", t, c) }) ||
		slices.ContainsFunc([]string{"view definition", "insert", "update", "delete", "alter"}, func(p string) bool { return s.can(p, t, nil) })
}

func (s *session) denied(permission string, n objectName) *Error {
	return fail(229, "The %s permission was denied on the object '%s', database '%s', schema '%s'.", permission, n.name, cmp.Or(n.database, s.db.name), n.schema)
}

var errNoPermission = fail(15247, "User does not have permission to perform this action.")

func (s *session) checkAdministrator() {
	if !s.login.sysadmin && s.login.name != AdminLogin {
		panic(errNoPermission)
	}
}

func (s *session) checkOwner() {
	if s.checkWritable(); !s.isMember("db_owner") {
		panic(errNoPermission)
	}
}

func errNoPrincipal(name string) *Error {
	return fail(15151, "Cannot find the user, role or login '%s', because it does not exist or you do not have permission.", name)
}

func (db *database) mustPrincipal(name string) string {
	if _, ok := db.principals[fold(name)]; !ok {
		panic(errNoPrincipal(name))
	}
	return fold(name)
}

func (srv *Server) mustLogin(name string) *login {
	if srv.logins[fold(name)] == nil {
		panic(errNoPrincipal(name))
	}
	return srv.logins[fold(name)]
}

func (db *database) addPrincipal(p principal) {
	if _, taken := db.principals[fold(p.name)]; taken {
		panic(fail(15023, "User, group, or role '%s' already exists in the current database.", p.name))
	}
	p.id = db.srv.newID()
	db.principals[fold(p.name)] = p
}

func (s *session) defineSecurity(node ast.Statement) bool {
	switch n := node.(type) {
	case *ast.CreateLoginStatement:
		s.checkAdministrator()
		if s.srv.logins[fold(n.Name.Value)] != nil {
			panic(fail(15025, "The server principal '%s' already exists.", n.Name.Value))
		}
		l := &login{name: n.Name.Value, external: true}
		if source, ok := n.Source.(*ast.PasswordCreateLoginSource); ok {
			l.password, l.external = source.Password.(*ast.StringLiteral).Value, false
		}
		s.srv.logins[fold(l.name)] = l
	case *ast.DropLoginStatement:
		s.checkAdministrator()
		delete(s.srv.logins, fold(s.srv.mustLogin(n.Name.Value).name))
	case *ast.AlterServerRoleStatement:
		if !s.login.sysadmin || fold(n.Name.Value) != "sysadmin" {
			panic(errNoPrincipal(n.Name.Value))
		}
		member, add := roleAction(n.Action)
		s.srv.mustLogin(member).sysadmin = add
	case *ast.CreateUserStatement:
		s.checkOwner()
		s.db.addPrincipal(s.newUser(n))
	case *ast.CreateRoleStatement:
		s.checkOwner()
		s.db.addPrincipal(principal{name: n.Name.Value, role: true})
	case *ast.DropUserStatement:
		s.dropPrincipal(n.Name.Value, n.IsIfExists)
	case *ast.DropRoleStatement:
		s.dropPrincipal(n.Name.Value, n.IsIfExists)
	case *ast.AlterRoleStatement:
		member, add := roleAction(n.Action)
		s.setMember(n.Name.Value, member, add)
	case *ast.GrantStatement:
		s.permit(n.Permissions, n.SecurityTargetObject, n.Principals, yes)
	case *ast.DenyStatement:
		s.permit(n.Permissions, n.SecurityTargetObject, n.Principals, no)
	case *ast.RevokeStatement:
		s.permit(n.Permissions, n.SecurityTargetObject, n.Principals, unknown)
	default:
		return false
	}
	return true
}

func roleAction(node ast.AlterRoleAction) (member string, add bool) {
	if action, ok := node.(*ast.AddMemberAlterRoleAction); ok {
		return action.Member.Value, true
	}
	return node.(*ast.DropMemberAlterRoleAction).Member.Value, false
}

func (s *session) newUser(n *ast.CreateUserStatement) principal {
	name := n.Name.Value
	for _, option := range n.UserOptions {
		if o, ok := option.(*ast.LiteralPrincipalOption); ok && o.OptionKind == "Password" {
			return principal{name: name, contained: &login{name: name, password: o.Value.(*ast.StringLiteral).Value}}
		}
	}
	switch option := cmp.Or(n.UserLoginOption, &ast.UserLoginOption{}); option.UserLoginOptionType {
	case "External":
		return principal{name: name, contained: &login{name: name, external: true}}
	case "WithoutLogin":
		return principal{name: name}
	default:
		return principal{name: name, login: fold(s.srv.mustLogin(cmp.Or(text(option.Identifier), name)).name)}
	}
}

func (s *session) dropPrincipal(name string, ifExists bool) {
	if s.checkOwner(); !ifExists {
		s.db.mustPrincipal(name)
	}
	delete(s.db.principals, fold(name))
	for m := range s.db.members {
		if m.role == fold(name) || m.member == fold(name) {
			delete(s.db.members, m)
		}
	}
	for g := range s.db.grants {
		if g.grantee == fold(name) {
			delete(s.db.grants, g)
		}
	}
}

func (s *session) setMember(role, member string, add bool) {
	s.checkOwner()
	m := membership{s.db.mustPrincipal(role), s.db.mustPrincipal(member)}
	if s.db.members[m] = true; !add {
		delete(s.db.members, m)
	}
}

// permit grants for yes, denies for no, and revokes for unknown.
func (s *session) permit(permissions []*ast.Permission, target *ast.SecurityTargetObject, grantees []*ast.SecurityPrincipal, state truth) {
	s.checkOwner()
	for _, p := range permissions {
		permission := fold(strings.Join(texts(p.Identifiers), " "))
		if !slices.Contains(knownPermissions, permission) || len(grantees) == 0 {
			panic(unsupported("the permission %q", permission))
		}
		for _, grantee := range grantees {
			name := cmp.Or(text(grantee.Identifier), "public")
			if strings.HasPrefix(permission, "view server") {
				if s.checkAdministrator(); s.db.name != "master" {
					panic(fail(4621, "Permissions at the server scope can only be granted when the current database is master"))
				}
				s.srv.mustLogin(name).seesServerState = state == yes
				continue
			}
			if fold(name) == "dbo" || fold(name) == s.userIn(s.db) {
				continue // a real server only remarks on it
			}
			for _, on := range s.securables(target, p.Columns) {
				g := grant{on, permission, s.db.mustPrincipal(name)}
				if s.db.grants[g] = state == yes; state == unknown {
					delete(s.db.grants, g)
				}
			}
		}
	}
}

func (s *session) securables(target *ast.SecurityTargetObject, columns []*ast.Identifier) (all []securable) {
	if target == nil || target.ObjectKind == "Database" {
		return []securable{{}}
	}
	name := nameOf(target.ObjectName.MultiPartIdentifier.Identifiers)
	if target.ObjectKind == "Schema" {
		return []securable{{schema: fold(s.db.mustSchema(name.name).name)}}
	}
	t := s.findTable(name)
	if in, ok := s.db.instanceOfFunction(name); ok {
		return []securable{{object: in.function}}
	} else if t == nil {
		panic(fail(15151, "Cannot find the object '%s', because it does not exist or you do not have permission.", name.name))
	}
	for _, c := range slices.Concat(columns, target.Columns) {
		all = append(all, securable{object: t.id, slot: t.mustColumn(c.Value).slot})
	}
	if all == nil {
		return []securable{{object: t.id}}
	}
	return all
}

func init() {
	for name, add := range map[string]bool{"sys.sp_addrolemember": true, "sys.sp_droprolemember": false} {
		procedures[name] = procedure{"rolename, membername", func(s *session, a arguments) { s.setMember(a.text("rolename"), a.text("membername"), add) }}
	}
}
