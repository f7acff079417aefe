package relay

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestManyTablesNeedFewLocksConnectionsAndBytes(t *testing.T) {
	t.Parallel()
	const tables = 1500
	// This server has too few locks for all of them at once.
	db := testbed.NewPostgres(t, testbed.PostgresOptions{Settings: map[string]string{"max_locks_per_transaction": "10", "max_connections": "20"}}).NewDatabase(t)
	db.Exec(t, fmt.Sprintf(`DO $$ BEGIN FOR n IN 1..%d LOOP
		EXECUTE format('CREATE TABLE %%1$s_%%2$s (id int PRIMARY KEY); INSERT INTO %%1$s_%%2$s VALUES (%%2$s)', repeat('long', 14), n); COMMIT; END LOOP; END $$`, tables))
	link, err := testbed.StartPostgresLink(t.Context(), db.Server, 0)
	testbed.Must(t, err)
	p := harness.New(t, db.Name, link.URL(db), "TABLES=public.*", "SNAPSHOT_WINDOW=20s", "BUDGET=90s")
	p.Must("setup")
	link.Take()
	if published := p.Drain().Events; published != tables {
		t.Errorf("the snapshots had %d rows", published)
	}
	if traffic := link.Take(); traffic.Connections > 50 || traffic.RoundTrips > tables*5/2 {
		t.Errorf("the snapshots took %+v", traffic)
	}
	main, err := p.Store.Get(t.Context(), p.Name)
	if testbed.Must(t, err); len(main.Value) > 4<<10 {
		t.Errorf("the item that is written each second has %d bytes", len(main.Value))
	}
	p.Must("teardown")
	expectNothingLeft(t, p, db, 0)
	if parts, _ := filepath.Glob(filepath.Join(p.Dir, "state", "*parts*.json")); parts != nil {
		t.Errorf("teardown left %v", parts)
	}
}
