package settings

import (
	"cmp"
	"crypto"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// RuleKind is what a ColumnRule does. A column gets the first kind that names it.
type RuleKind int

// The kinds of ColumnRule. Debezium tries truncation first; here the one that hides more wins.
const (
	Mask RuleKind = iota
	Hash
	Truncate
)

// ColumnRule hides or shortens values. As in Debezium, its parameters are in its variable's name.
type ColumnRule struct {
	// Setting is the variable's name, without any salt.
	Setting string
	Kind    RuleKind
	Columns Patterns
	// Length is for Mask and Truncate.
	Length    int
	Algorithm crypto.Hash
	Salt      string
	// Serialized is Debezium's first kind of hash, over the value as Java serializes it.
	Serialized bool
}

const maxMaskLength = 1 << 16

var (
	lengthRule = regexp.MustCompile(`^COLUMN_(MASK_WITH|TRUNCATE_TO)_(\d{1,9})_CHARS$`)
	hashRule   = regexp.MustCompile(`^(COLUMN_MASK_HASH_(V2_)?(MD5|SHA[_-]?(?:1|224|256|384|512)))(?:_WITH_SALT_(.+))?$`)
	algorithms = map[string]crypto.Hash{
		"MD5": crypto.MD5, "SHA1": crypto.SHA1, "SHA224": crypto.SHA224,
		"SHA256": crypto.SHA256, "SHA384": crypto.SHA384, "SHA512": crypto.SHA512,
	}
)

// addColumnRule reports whether name, without the prefix, is that of a rule.
func (f *Format) addColumnRule(name, value string) (bool, error) {
	var rule ColumnRule
	if parts := lengthRule.FindStringSubmatch(name); parts != nil {
		rule = ColumnRule{Setting: Prefix + name, Kind: Truncate}
		rule.Length, _ = strconv.Atoi(parts[2])
		if parts[1] == "MASK_WITH" {
			rule.Kind = Mask
		}
	} else if parts := hashRule.FindStringSubmatch(name); parts != nil {
		rule = ColumnRule{
			Setting: Prefix + parts[1], Kind: Hash, Serialized: parts[2] == "",
			Algorithm: algorithms[strings.NewReplacer("_", "", "-", "").Replace(parts[3])],
			Salt:      cmp.Or(parts[4], f.ColumnMaskSalt),
		}
	} else {
		return false, nil
	}
	if err := rule.Columns.Decode(value); err != nil {
		return true, Errorf("%s: %v", rule.Setting, err)
	}
	if rule.Kind == Hash && rule.Salt == "" {
		return true, Errorf("%s has no salt: set %sCOLUMN_MASK_SALT, or end its name with _WITH_SALT_ and the salt", rule.Setting, Prefix)
	}
	if rule.Kind == Mask && rule.Length > maxMaskLength {
		return true, Errorf("%s is too long a mask: use at most %d characters", rule.Setting, maxMaskLength)
	}
	f.ColumnRules = append(f.ColumnRules, rule)
	f.sortRules()
	return true, nil
}

func (f *Format) sortRules() {
	slices.SortFunc(f.ColumnRules, func(a, b ColumnRule) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Length, b.Length), cmp.Compare(a.Setting, b.Setting), cmp.Compare(a.Salt, b.Salt))
	})
}
