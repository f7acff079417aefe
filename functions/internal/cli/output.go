package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"
)

// script is the result of setup --print.
type script struct {
	SQL string `json:"sql"`
}

// screen is a result in words, for a person.
type screen string

func printResult(result any) {
	switch result := result.(type) {
	case script:
		fmt.Print(result.SQL)
	case screen:
		fmt.Print(result)
	default:
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetEscapeHTML(false)
		_ = encoder.Encode(result) // The exit code still tells the outcome.
	}
}

// printable keeps a name from the database from steering the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
		return strconv.Quote(text)
	}
	return text
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }
