package safety

import (
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
)

const people = 40

func (d *database) addPeople() {
	var rows []string
	for i := range people {
		rows = append(rows, fmt.Sprintf("('private-%02d', %d)", i, i))
	}
	d.exec("CREATE TABLE people (email varchar(80) PRIMARY KEY, n int NOT NULL)", "INSERT INTO people VALUES "+strings.Join(rows, ", "))
}

// halfway leaves a snapshot with some of its rows read, and returns all that the polls printed.
func halfway(p *harness.Pipeline) (printed string) {
	harness.Eventually(p.T, "a snapshot is under way", func() bool {
		outcome := p.Run("poll", "--budget", "2s", "--snapshot-rows-per-second", "5")
		printed += outcome.Stdout + outcome.Stderr
		return len(outcome.Snapshots) > 0 && outcome.Snapshots[0].Rows > 0
	})
	return printed
}

func keepsNoKey(p *harness.Pipeline, printed string) {
	p.T.Helper()
	lacks(p.T, everything(p.T, filepath.Join(p.Dir, "state"))+printed, "private-", strings.ToUpper(hex.EncodeToString([]byte("private-"))), `"after":`)
}

func TestSnapshotProgressHoldsNoHiddenValue(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		db.addPeople()
		p := db.pipeline("TABLES=@.people", "COLUMN_MASK_HASH_V2_SHA_256=@.people.email", "COLUMN_MASK_SALT=pepper")
		p.Must("setup")
		keepsNoKey(p, halfway(p))
		same(t, people, len(p.Next()))

		p.Must("pause")
		outcome := p.Run("snapshot", db.schema+".people", "--where", "EMAIL >= 'private-10'")
		p.Must("resume")
		keepsNoKey(p, outcome.Stdout+outcome.Stderr+halfway(p)+p.Must("status", "--json").Stdout)
		same(t, people-10, len(p.Next()))
		keepsNoKey(p, "")
	})
}

func TestHidingAColumnReachesTheSnapshotsInTheState(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		db.addPeople()
		p := db.pipeline("TABLES=@.people").Ready()
		p.Must("snapshot", db.schema+".people", "--where", "email = 'private-03'", "--wait")
		p.Must("pause")
		p.Run("snapshot", db.schema+".people")
		p.Must("resume")
		halfway(p)
		p.Next()
		p.Must("pause")
		p.Run("snapshot", db.schema+".people", "--where", "email > 'private-00'")
		p.Must("resume")
		halfway(p)
		p.Set(db.expand("COLUMN_MASK_HASH_V2_SHA_256=@.people.email", "COLUMN_MASK_SALT=pepper", "SNAPSHOT=never")...).Must("setup")
		keepsNoKey(p, "")
		same(t, people-1, len(p.Next()))
	})
}

func TestWithoutASaltTheStateIsNotGivenHiddenValues(t *testing.T) {
	each(t, []string{onPostgresTriggers, onMariaDB}, func(t *testing.T, source string) {
		db := open(t, source)
		db.addPeople()
		p := db.pipeline("TABLES=@.people", "COLUMN_EXCLUDE_LIST=@.people.email", "MESSAGE_KEY_COLUMNS=@.people:n")
		p.Must("setup")
		harness.Eventually(t, "the snapshot asks for a salt", func() bool {
			return p.Must("poll", "--budget", "2s", "--snapshot-rows-per-second", "5").Warns("ROWFERRY_COLUMN_MASK_SALT")
		})
		p.Fails(2, "snapshot "+db.schema+".people --where email='private-03'", "ROWFERRY_COLUMN_MASK_SALT")
		keepsNoKey(p, "")

		p.Set("COLUMN_MASK_SALT=pepper").Must("setup")
		keepsNoKey(p, halfway(p))
		same(t, people, len(p.Next()))
	})
}
