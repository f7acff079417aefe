// Package secretsql says in SQL which rows have a warehouse.Secret.
package secretsql

import (
	"fmt"
	"strings"

	"github.com/rowferry/rowferry/poller/warehouse"
)

// Dialect holds one engine's SQL for a secret's column.
type Dialect struct {
	// Column is its name, Text its value as text, and Length the count of its characters or bytes.
	Column, Text, Length string
	// StartsWith and Matches are functions of two texts. InheritsNothing is a condition.
	StartsWith, Matches, InheritsNothing string
	Literal                              func(string) string
}

// Exposes is the condition of the rows whose value must go. It is never NULL.
func (d Dialect) Exposes(s warehouse.Secret) string {
	sql := d.Column + " IS NOT NULL"
	if s.Key {
		sql += fmt.Sprintf(" AND NOT %s(%s, '%s')", d.StartsWith, d.Text, warehouse.ErasedKeyPrefix)
	}
	a := s.Allowed
	if a == nil {
		return sql
	}
	allowed := fmt.Sprintf("%s <= %d", d.Length, a.Length)
	if a.Pattern != "" {
		allowed = fmt.Sprintf("(%s OR %s(%s, %s))", allowed, d.Matches, d.Text, d.Literal(a.Pattern))
	}
	if a.Since != "" {
		allowed += fmt.Sprintf(" AND %s >= %s", warehouse.PositionColumn, d.Literal(a.Since))
	}
	if a.Since != "" && !s.Key {
		allowed += " AND " + d.InheritsNothing
	}
	return sql + " AND NOT (" + allowed + ")"
}

// OfKey is the condition of the rows that cannot keep their key. It is empty if no secret is part of that.
func OfKey(secrets []warehouse.Secret, exposes func(warehouse.Secret) string) string {
	var conditions []string
	for _, s := range secrets {
		if s.Key {
			conditions = append(conditions, exposes(s))
		}
	}
	return strings.Join(conditions, " OR ")
}
