package settings

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agnivade/levenshtein"
	"github.com/kelseyhightower/envconfig"
)

const envconfigPrefix = "rowferry"

// Variable describes one setting.
type Variable struct {
	// Name has no prefix.
	Name, Default, Description string
	// Choices is empty unless only these values are allowed.
	Choices []string
	Boolean bool

	field     string
	keepEmpty bool
}

// Variables lists the settings, except the column rules, whose names hold parameters.
func Variables() []Variable { return slices.Clone(variables()) }

// wordStart finds where envconfig splits a field's name. It shows its own names only to a text/template,
// which would make the linker keep every method of every SDK: a third of each binary.
var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z])`)

var variables = sync.OnceValue(func() (all []Variable) {
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Settings]()) {
		tag := field.Tag
		if field.Anonymous || !field.IsExported() || tag.Get("ignored") != "" {
			continue
		}
		all = append(all, Variable{
			Name: strings.ToUpper(wordStart.ReplaceAllString(field.Name, "$1${3}_$2$4")), Default: tag.Get("default"), Description: tag.Get("desc"),
			Choices: strings.Fields(tag.Get("oneof")), Boolean: strings.HasSuffix(field.Type.String(), "bool"),
			field: field.Name, keepEmpty: tag.Get("keepempty") != "",
		})
	}
	return all
})

// Load reads the settings from the environment. Its errors are of type *Error.
func Load() (*Settings, error) {
	for _, variable := range variables() {
		// Deployment tools pass an empty value for a setting that was left out.
		if value, set := os.LookupEnv(Prefix + variable.Name); set && strings.TrimSpace(value) == "" && !variable.keepEmpty {
			_ = os.Unsetenv(Prefix + variable.Name)
		}
	}
	s := &Settings{}
	if err := envconfig.Process(envconfigPrefix, s); err != nil {
		return nil, explain(err)
	}
	for _, step := range []func() error{s.checkChoices, s.readOtherVariables, s.complete} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// explain leaves out the value, which may be a secret put in the wrong place.
func explain(err error) error {
	var parse *envconfig.ParseError
	if !errors.As(err, &parse) {
		return Errorf("%v", err)
	}
	switch strings.TrimPrefix(parse.TypeName, "*") {
	case reflect.TypeFor[time.Duration]().String():
		return Errorf("%s must be a duration with its unit, such as 50s or 5m", parse.KeyName)
	case "bool":
		return Errorf("%s must be true or false", parse.KeyName)
	case "int":
		return Errorf("%s must be a whole number", parse.KeyName)
	}
	return Errorf("%s: %v", parse.KeyName, parse.Err)
}

func (s *Settings) checkChoices() error {
	for _, variable := range variables() {
		if len(variable.Choices) == 0 {
			continue
		}
		field := reflect.ValueOf(s).Elem().FieldByName(variable.field)
		field.SetString(strings.ToLower(strings.TrimSpace(field.String())))
		if !slices.Contains(variable.Choices, field.String()) {
			return Errorf("%s%s must be one of: %s", Prefix, variable.Name, strings.Join(variable.Choices, ", "))
		}
	}
	return nil
}

// readOtherVariables reads the column rules, and reports the variables that mean nothing.
func (s *Settings) readOtherVariables() error {
	known := []string{"COLUMN_MASK_WITH_8_CHARS", "COLUMN_TRUNCATE_TO_20_CHARS", "COLUMN_MASK_HASH_V2_SHA_256"}
	for _, variable := range variables() {
		known = append(known, variable.Name)
	}
	for _, assignment := range slices.Sorted(slices.Values(os.Environ())) {
		key, value, _ := strings.Cut(assignment, "=")
		name, ours := strings.CutPrefix(key, Prefix)
		if !ours || strings.HasPrefix(name, "TEST_") {
			continue
		}
		isRule, err := s.addColumnRule(name, value)
		if err != nil {
			return err
		}
		if isRule || slices.Contains(known, name) {
			continue
		}
		if before, _, salted := strings.Cut(strings.ToUpper(name), "SALT"); salted {
			name = before + "SALT"
		}
		nearest := Nearest(strings.ToUpper(name), known)
		complaint := fmt.Sprintf("%s%s is not a setting; the nearest is %s%s", Prefix, name, Prefix, nearest)
		if strings.HasPrefix(nearest, "COLUMN_") && levenshtein.ComputeDistance(name, nearest) <= 4 || strings.HasPrefix(name, "COLUMN") {
			return Errorf("%s. A misspelt column rule would publish what it is meant to hide, so correct or remove it", complaint)
		}
		s.Warnings = append(s.Warnings, complaint)
	}
	return nil
}

// Nearest returns the candidate that is spelt most like name. There must be one.
func Nearest(name string, candidates []string) string {
	return slices.MinFunc(candidates, func(a, b string) int {
		return levenshtein.ComputeDistance(name, a) - levenshtein.ComputeDistance(name, b)
	})
}
