package triggers

import (
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
)

func TestAnUpdateThatWasNotWrittenChangesNoConsumersRow(t *testing.T) {
	t.Parallel()
	r := onMariaDB(t).ready(`CREATE TABLE items (id int PRIMARY KEY, name varchar(50) UNIQUE, touched datetime ON UPDATE CURRENT_TIMESTAMP)`)
	r.exec(`INSERT INTO items VALUES (1, 'a', NULL), (2, 'b', NULL), (3, 'c', NULL);
		UPDATE IGNORE items SET id = 2 WHERE id = 1; UPDATE IGNORE items SET name = 'a' WHERE id = 2; UPDATE items SET name = name;
		LOCK TABLES items WRITE; UPDATE items SET id = 4, touched = '2026-01-01' WHERE id = 3; UNLOCK TABLES`)
	same(t, map[string]string{
		`{"id":1}`: `{"id":1,"name":"a","touched":null}`, `{"id":2}`: `{"id":2,"name":"b","touched":null}`,
		`{"id":4}`: `{"id":4,"name":"c","touched":"2026-01-01T00:00:00Z"}`,
	}, harness.ByArrival(r.Next(), "items"))
}

func TestAValueTooLongForTheServersFunctionsIsNeverNull(t *testing.T) {
	t.Parallel()
	r := onMariaDB(t).ready("CREATE TABLE items (id int PRIMARY KEY, body longblob)")
	r.exec("INSERT INTO items VALUES (1, NULL), (2, 'NULL')")
	r.expect(`c {"id":1} {"id":1,"body":null}`, `c {"id":2} {"id":2,"body":"TlVMTA=="}`)
	r.exec("INSERT INTO items VALUES (3, REPEAT('x', @@max_allowed_packet * 0.6))")
	r.Fails(1, "poll", "changes may be missing", "max_allowed_packet")
	r.Must("recover")
	harness.Eventually(t, "the snapshot says why it fails", func() bool { return r.Must("poll", "--budget=3s").Warns("max_allowed_packet") })
	if row, published := harness.ByArrival(r.Records(), "items")[`{"id":3}`]; published {
		t.Errorf("%.100s", row)
	}
}

// asPoller gives SOURCE a user with only the rights that the manual lists.
func (r *rig) asPoller() (name string) {
	name, url, _ := r.account("poller")
	r.exec(items + "; GRANT SELECT, TRIGGER ON items TO " + name)
	r.Set("ADMIN_SOURCE="+r.suite.URL, "SOURCE="+url).Ready().Set("ADMIN_SOURCE=")
	return name
}

func TestTeardownLeavesTheLogOfTriggersThatItCannotSee(t *testing.T) {
	t.Parallel()
	r := onMariaDB(t)
	r.exec("REVOKE TRIGGER ON items FROM " + r.asPoller())
	r.Fails(1, "teardown", "their log must stay")
	r.fill(1, 1)
}

func TestAPollerRecoversWithoutAnAdministrator(t *testing.T) {
	t.Parallel()
	r := onMariaDB(t)
	r.asPoller()
	r.fill(1, 1)
	r.exec("TRUNCATE " + r.log("changes"))
	r.fill(2, 2)
	r.Set("ON_GAP=resnapshot")
	r.expectItems(map[int]string{1: "item", 2: "item"})
	r.exec("DELETE FROM items WHERE id = 1")
	r.expectItems(map[int]string{2: "item"})
}
