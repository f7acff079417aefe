package settings

import (
	"cmp"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	saltSetting = "COLUMN_MASK_SALT"
	// A record names a hash rule as its variable would, with the salt's digest in place of the salt.
	withSalt = "_WITH_SALT_"
)

func derive(salt, purpose string, length int) []byte {
	key, _ := hkdf.Key(sha256.New, []byte(salt), nil, "rowferry "+purpose, length) // It fails only on a length of kilobytes.
	return key
}

func saltDigest(salt string) string { return hex.EncodeToString(derive(salt, "salt digest", 8)) }

func showSalt(digest string) string { return "a salt with the digest " + digest }

// HasRules reports whether any setting chooses or hides columns.
func (f *Format) HasRules() bool {
	return len(f.ColumnIncludeList)+len(f.ColumnExcludeList)+len(f.ColumnRules) > 0
}

// StateKey encrypts the hidden values that the state must hold. It comes from the salts, which every
// process has and the state has not. It is nil if there is no salt, or no column rule.
func (f *Format) StateKey() []byte {
	var salts []string
	for _, rule := range f.ColumnRules {
		if rule.Kind == Hash {
			salts = append(salts, rule.Salt)
		}
	}
	if salt := cmp.Or(sorted(salts, "\x00"), f.ColumnMaskSalt); salt != "" && f.HasRules() {
		return derive(salt, "state key", 32)
	}
	return nil
}

// SetSalt replaces a COLUMN_MASK_SALT that was a reference by the secret itself.
func (f *Format) SetSalt(secret string) {
	f.ColumnRules = slices.Clone(f.ColumnRules)
	for i, rule := range f.ColumnRules {
		if rule.Kind == Hash && rule.Salt == f.ColumnMaskSalt {
			f.ColumnRules[i].Salt = secret
		}
	}
	f.ColumnMaskSalt = secret
	f.sortRules()
}

func (f *Format) recordRules(r Record) {
	delete(r, saltSetting)
	patterns, hashes := map[string]Patterns{}, false
	for _, rule := range f.ColumnRules {
		patterns[rule.name()], hashes = append(patterns[rule.name()], rule.Columns...), hashes || rule.Kind == Hash
	}
	for name, columns := range patterns {
		if len(columns) > 0 {
			r[name] = columns.String()
		}
	}
	if !hashes && f.StateKey() != nil {
		r[saltSetting] = saltDigest(f.ColumnMaskSalt)
	}
}

// name is the rule's in a record.
func (r ColumnRule) name() string {
	switch version := "V2_"; r.Kind {
	case Mask:
		return fmt.Sprintf("COLUMN_MASK_WITH_%d_CHARS", r.Length)
	case Truncate:
		return fmt.Sprintf("COLUMN_TRUNCATE_TO_%d_CHARS", r.Length)
	default:
		if r.Serialized {
			version = ""
		}
		return "COLUMN_MASK_HASH_" + version + strings.ReplaceAll(r.Algorithm.String(), "-", "_") + withSalt + saltDigest(r.Salt)
	}
}

// joinSalts makes one difference of a rule that left with one salt and came with another.
func joinSalts(differences []Difference) (joined []Difference) {
	for _, d := range differences {
		if rule, digest, salted := strings.Cut(d.Setting, withSalt); salted {
			d.Setting = rule
			for _, side := range []*string{&d.Was, &d.Is} {
				if *side != unset {
					*side += " and " + showSalt(digest)
				}
			}
		}
		switch last := len(joined) - 1; {
		case last >= 0 && joined[last].Setting == d.Setting && joined[last].Is == unset && d.Was == unset:
			joined[last].Is = d.Is
		case last >= 0 && joined[last].Setting == d.Setting && joined[last].Was == unset && d.Is == unset:
			joined[last].Was = d.Was
		default:
			joined = append(joined, d)
		}
	}
	return joined
}

// Format returns the recorded column rules, keys and table lists. A salt's digest stands in for it.
func (r Record) Format() *Format {
	f := &Format{UnwrapTables: tableList(r["UNWRAP_TABLES"]), UnwrapTablesExclude: tableList(r["UNWRAP_TABLES_EXCLUDE"]), OutboxTables: tableList(r["OUTBOX_TABLES"])}
	// Each was read once before it was recorded.
	_, _ = f.ColumnIncludeList.Decode(r["COLUMN_INCLUDE_LIST"]), f.ColumnExcludeList.Decode(r["COLUMN_EXCLUDE_LIST"])
	_, _ = f.MessageKeyColumns.Decode(r["MESSAGE_KEY_COLUMNS"]), f.SkippedOperations.Decode(r[skippedSetting])
	for name, value := range r {
		_, _ = f.addColumnRule(name, value)
	}
	return f
}

// Rules returns only the column rules.
func (r Record) Rules() Record {
	rules := maps.Clone(r)
	maps.DeleteFunc(rules, func(name, _ string) bool { return !strings.HasPrefix(name, "COLUMN_") })
	return rules
}

// Hashes returns only the hash rules.
func (r Record) Hashes() Record {
	hashes := maps.Clone(r)
	maps.DeleteFunc(hashes, func(name, _ string) bool { return !strings.Contains(name, withSalt) })
	return hashes
}

// Treatment is what the rules do to one column. The zero value publishes it as it is.
type Treatment struct {
	Excluded bool
	// Rule is nil if it is excluded.
	Rule *ColumnRule
}

// Treatment takes every qualified name that a column has or had.
func (f *Format) Treatment(names ...string) Treatment {
	if slices.ContainsFunc(names, f.ColumnExcludeList.Match) || len(f.ColumnIncludeList) > 0 && !slices.ContainsFunc(names, f.ColumnIncludeList.Match) {
		return Treatment{Excluded: true}
	}
	for i, rule := range f.ColumnRules {
		if slices.ContainsFunc(names, rule.Columns.Match) {
			return Treatment{Rule: &f.ColumnRules[i]}
		}
	}
	return Treatment{}
}

// Hides reports whether events show less than the value.
func (t Treatment) Hides() bool { return t != Treatment{} }

// Same reports whether both give the same events.
func (t Treatment) Same(other Treatment) bool {
	if t.Rule == nil || other.Rule == nil {
		return t == other
	}
	return t.Rule.name() == other.Rule.name()
}

// Weaker reports whether it shows more of a value than other does.
func (t Treatment) Weaker(other Treatment) bool {
	switch {
	case t.Excluded || !other.Hides():
		return false
	case other.Excluded || t.Rule == nil:
		return true
	}
	return t.Rule.Kind > other.Rule.Kind || t.Rule.Kind == Truncate && t.Rule.Length > other.Rule.Length
}
