package warehouse

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/internal/statestore"
	"github.com/rowferry/rowferry/poller/snapshot"
	"github.com/rowferry/rowferry/shared/settings"
)

// Verifier compares a warehouse with its source.
type Verifier struct {
	Settings *settings.Settings
	Log      *slog.Logger
	Engine   Engine
	Store    poller.Store
	Source   snapshot.Source

	// Tables is empty for all that are captured.
	Tables settings.TableList
	Repair bool
	// Wait is how long a row may differ before it counts. If it is nil, the pipeline's progress decides.
	Wait *time.Duration
	// Report is given each difference.
	Report func(Difference)
}

// Difference is a row, or a table's columns, in which the warehouse is not the source.
type Difference struct {
	Table string `json:"table,omitempty"`
	// Kind is changed, missing, extra, repeated, missing_columns, hidden or hidden_in_parked. The last has no Table.
	Kind string `json:"difference"`
	// Key has each value as text. For a table without a key it is the row's hash.
	Key      map[string]string `json:"key,omitempty"`
	Columns  []string          `json:"columns,omitempty"`
	Repaired bool              `json:"repaired,omitempty"`
}

// Verified is the result of verify.
type Verified struct {
	Tables []string `json:"tables"`
	// Rows counts the source's.
	Rows        int64 `json:"rows"`
	Differences int64 `json:"differences"`
	Repaired    int64 `json:"repaired"`
	// InFlight counts the rows that changed whenever they were compared.
	InFlight int64    `json:"in_flight"`
	Warnings []string `json:"warnings"`
}

// Verify compares table after table. A difference is no error.
func (v *Verifier) Verify(ctx context.Context) (result Verified, err error) {
	w := &warnings{log: v.Log, all: []string{}}
	result.Tables = []string{}
	defer func() { result.Warnings = w.all }()
	current, err := statestore.New(v.Store, v.Settings.Name).Load(ctx)
	if err != nil {
		return result, err
	}
	tables, err := v.choose(&current)
	rules := newRules(v.Settings, &current)
	if err == nil && v.Repair {
		if !rules.recorded {
			return result, settings.Errorf("the state has no recorded settings to confirm this process's, and a repair with wrong ones would spoil the warehouse: run `rowferry setup` to record them")
		}
		err = v.Engine.Prepare(ctx)
	}
	newComparison := func() *comparison {
		c := &comparison{Verifier: v, catalog: newCatalog(v.Settings, v.Engine, v.Store, w.warn), result: &result}
		c.rules = rules
		return c
	}
	var unerased []settings.TableName
	if err == nil {
		unerased, err = newComparison().auditNotes(ctx)
	}
	for i := 0; i < len(tables) && err == nil; i++ {
		if slices.Contains(unerased, tables[i].TableName) {
			w.warn(fmt.Sprintf("the rows of %s are not compared until apply has removed its hidden values", tables[i]))
			continue
		}
		if current.Snapshot(tables[i].ID) != nil {
			w.warn(fmt.Sprintf("the snapshot of %s has not finished", tables[i]))
		}
		c := newComparison()
		c.source = newSourceTable(v, current.Checkpoint, tables[i], w.warn)
		if err = c.run(ctx); errors.Is(err, errFilled) {
			err = c.run(ctx)
		}
		if err == nil {
			result.Tables = append(result.Tables, c.t.source.String())
		}
	}
	return result, err
}

func (v *Verifier) choose(current *state.State) ([]state.Table, error) {
	if err := current.RequireSetUp(v.Settings.Name); err != nil {
		return nil, err
	}
	tables := slices.DeleteFunc(slices.Clone(current.Tables), func(t state.Table) bool { return v.Settings.OutboxTables.Match(t.TableName) })
	if v.Tables.Empty() {
		return tables, nil
	}
	tables, unmatched, err := state.Select(tables, v.Tables)
	if len(unmatched) > 0 {
		return nil, settings.Errorf("%s is not a captured table: name one of ROWFERRY_TABLES", unmatched[0])
	}
	return tables, err
}
