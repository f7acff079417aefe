package pg

import (
	"math"
	"slices"
	"strings"
)

// Tracing links a layout, which may be old, with the table as it is now.
type Tracing struct {
	// Current is nil if the table was dropped.
	Current *Table
	// Numbers holds, for each column, every column number that it may have had.
	Numbers [][]int
	// Traced has the present form of each column, or nil if it was dropped or is in doubt.
	Traced []*Column
	// RowKey holds the indexes of the columns that identify a row.
	RowKey []int
}

// Trace takes the names under which the table's columns were hidden, by number.
func Trace(l Layout, current *Table, hidden map[int]string) Tracing {
	t := Tracing{Current: current, Numbers: columnNumbers(l, current, hidden), Traced: make([]*Column, len(l.Columns))}
	for i, numbers := range t.Numbers {
		if len(numbers) == 1 {
			t.Traced[i] = current.Live(numbers[0])
		}
	}
	t.RowKey = t.key(l)
	return t
}

// Live returns nil unless the table and that column exist.
func (t *Table) Live(number int) *Column {
	if t == nil || number > len(t.Columns) || t.Columns[number-1].Dropped {
		return nil
	}
	return &t.Columns[number-1]
}

// What speaks for and against a column number.
const (
	sameName       = 4
	sameFormerName = 2
	// A column that is published now was in the log then, unless it has ceased to be generated.
	passedOver = -4
	// A column is missing from the catalog while the commit that adds it is not yet visible.
	unheardOf  = -1
	impossible = math.MinInt32 / 2
)

// columnNumbers finds what the log leaves out. Names alone would mislead, since they move
// between columns. But columns keep their order, and a dropped one keeps its number. So it
// aligns the two lists, and returns the numbers of all the alignments that fit best.
func columnNumbers(l Layout, current *Table, hidden map[int]string) [][]int {
	if numbers := unchangedNumbers(l, current); numbers != nil {
		return numbers
	}
	known := 0
	if current != nil {
		known = len(current.Columns)
	}
	for number := range hidden {
		known = max(known, number)
	}
	columns, last := len(l.Columns), known+len(l.Columns)
	published := make([]bool, last+1)
	for number := 1; number <= known; number++ {
		published[number] = current.Live(number) != nil && current.Publishes(current.Live(number))
	}
	taking := func(i, number int) int32 {
		switch now := current.Live(number); {
		case now != nil && now.Name == l.Columns[i].Name:
			return sameName
		case now != nil && !published[number]:
			return passedOver
		case now == nil && strings.HasSuffix(hidden[number], "."+l.Columns[i].Name):
			return sameFormerName
		case current != nil && number > known:
			return unheardOf
		}
		return 0
	}
	passing := func(number int) int32 {
		if published[number] || current != nil && number > known {
			return passedOver
		}
		return 0
	}

	// best[i][n] is the best score of the columns from i on, with the numbers from n on.
	best := make([][]int32, columns+1)
	best[columns] = make([]int32, last+2)
	for i := columns - 1; i >= 0; i-- {
		best[i] = make([]int32, last+2)
		best[i][last+1] = impossible
		for n := last; n >= 1; n-- {
			best[i][n] = max(taking(i, n)+best[i+1][n+1], passing(n)+best[i][n+1])
		}
	}
	numbers, reached := make([][]int, columns), map[int]bool{1: true}
	for i := range columns {
		next := map[int]bool{}
		for n := 1; n <= last; n++ {
			if reached[n] && best[i][n] == taking(i, n)+best[i+1][n+1] {
				numbers[i], next[n+1] = append(numbers[i], n), true
			}
			if reached[n] && best[i][n] == passing(n)+best[i][n+1] {
				reached[n+1] = true
			}
		}
		reached = next
	}
	return numbers
}

// unchangedNumbers is the usual case, and nil in any other.
func unchangedNumbers(l Layout, current *Table) (numbers [][]int) {
	if current == nil {
		return nil
	}
	for i, column := range current.Columns {
		if len(numbers) == len(l.Columns) || !current.Publishes(&current.Columns[i]) {
			continue
		}
		if column.Name != l.Columns[len(numbers)].Name {
			return nil
		}
		numbers = append(numbers, []int{column.Number})
	}
	if len(numbers) < len(l.Columns) {
		return nil
	}
	return numbers
}

// key is the best unique index whose old values the log holds, and else the replica
// identity itself. A key outside the identity would be missing from every delete.
func (t Tracing) key(l Layout) []int {
	var identity []int
	for i, column := range l.Columns {
		if column.Identity {
			identity = append(identity, i)
		}
	}
	if t.Current != nil {
		for _, key := range t.Current.Keys {
			var columns []int
			for _, number := range key.Columns {
				if i := slices.Index(t.Traced, &t.Current.Columns[number-1]); i >= 0 && (l.Columns[i].Identity || identity == nil) {
					columns = append(columns, i)
				}
			}
			// Under the default identity the log names the primary key of its own time.
			if len(columns) == len(key.Columns) && (l.Identity != identityDefault || identity == nil || len(columns) == len(identity)) {
				return columns
			}
		}
	}
	if l.Identity == IdentityFull {
		return nil
	}
	return identity
}
