package safety

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestAProcessWithOtherSettingsReadsNothing(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("COLUMN_EXCLUDE_LIST=@.users.email", "COLUMN_MASK_HASH_V2_SHA_256=@.users.name", "COLUMN_MASK_SALT=first-salt").Ready()
		db.exec("INSERT INTO users VALUES (2, 'Bob', 'bob-private')")
		for setting, recorded := range map[string]string{
			"STREAM=": "events.jsonl", "COLUMN_EXCLUDE_LIST=": "users.email", "SKIPPED_OPERATIONS=c": "'none'", "TOPIC_PREFIX=other": db.name,
			"COLUMN_MASK_SALT=second-salt": "digest", "DECIMAL_HANDLING_MODE=double": "'string'", "UNWRAP_TABLES=@.users": "unset",
		} {
			db.with(p, []string{setting}, func() {
				name, _, _ := strings.Cut(strings.Replace(setting, "_SALT", "_HASH_V2_SHA_256", 1), "=")
				lacks(t, p.Fails(2, "poll", "ROWFERRY_"+name, recorded, "rowferry setup").Stderr, "first-salt", "second-salt")
			})
		}
		db.with(p, []string{"STREAM=", "WAREHOUSE=" + testbed.NewDatabase(t).URL}, func() {
			for _, command := range []string{"run", "poll --linger", "snapshot " + db.schema + ".users", "recover", "pause", "resume", "skip 1", "tail", "apply --once", "verify"} {
				p.Fails(2, command, "ROWFERRY_STREAM")
			}
			has(t, strings.Join(p.Status().Warnings, "\n"), "ROWFERRY_STREAM")
			same(t, 1, len(p.Findings("settings-differ")))
		})
		lacks(t, everything(t, p.Dir), "bob-private", "first-salt")
		expect(p, `c users {"id":2}`)

		p.Set("STREAM=", "CAPTURE=").Must("teardown")
		same(t, 0, len(p.State()))
		same(t, 0, len(db.pipeline().Findings("foreign-log")))
	})
}

func TestAnotherSpellingIsNoDifference(t *testing.T) {
	t.Parallel()
	db := open(t, onSlot)
	p := db.pipeline("COLUMN_EXCLUDE_LIST=@.users.email,@.orders.total", "SKIPPED_OPERATIONS=d,t").Ready()
	db.exec("INSERT INTO orders VALUES (2, 5)")
	p.Set("COLUMN_EXCLUDE_LIST= public.ORDERS.total , public.users.email,", "SKIPPED_OPERATIONS=t, d", "STREAM=file://./state/../events.jsonl",
		"TABLES=public.Orders, public.users", "TOPIC_PREFIX="+db.name, "DECIMAL_HANDLING_MODE=STRING", "BUDGET=20s", "OUTBOX_ROUTE_BY_FIELD=unused")
	same(t, []string{}, p.Must("poll").Warnings)
	expect(p, `c orders {"id":2}`)
}

func TestARunningApplyStopsWhenSetupChangesTheSettings(t *testing.T) {
	t.Parallel()
	db, mart := open(t, onSlot), testbed.NewDatabase(t)
	p := db.pipeline().Set("WAREHOUSE=" + mart.URL).Ready()
	apply := p.Start("apply")
	harness.Eventually(t, "apply is at work", func() bool { return testbed.Value[bool](t, mart, "SELECT to_regclass('users') IS NOT NULL") })
	p.Set("COLUMN_EXCLUDE_LIST=public.users.email").Must("setup")
	outcome := apply.Finish()
	same(t, 2, outcome.Code)
	has(t, outcome.Stderr, "ROWFERRY_COLUMN_EXCLUDE_LIST")
}

func TestARunThatRefusesStillGuardsTheDisk(t *testing.T) {
	each(t, withOwnLog, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline().Ready()
		db.addBulk()
		p.Set("STREAM=", overLimit).Fails(2, "poll", "the guard gave up", "ROWFERRY_STREAM")
		p.Set("STREAM=file://"+p.StreamFile(), "GUARD_DROP_AT=").Fails(1, "poll", "the guard gave up")
	})
}

func TestOnlyTheRecordedTablesAreTakenOn(t *testing.T) {
	t.Parallel()
	db := open(t, onSlot)
	db.exec("CREATE PUBLICATION " + db.name + " FOR ALL TABLES")
	p := db.pipeline("TABLES=@.users,@.orders*").Ready()
	db.exec("CREATE TABLE orders_new (id int PRIMARY KEY)", "CREATE TABLE payroll (id int PRIMARY KEY)", "INSERT INTO orders_new VALUES (1)", "INSERT INTO payroll VALUES (1)")
	outcome := p.Set("TABLES=public.users,public.payroll").Drain()
	has(t, strings.Join(outcome.Warnings, "\n"), "public.orders is still captured", "are not captured: public.payroll")
	expect(p, `c orders_new {"id":1}`, `r orders_new {"id":1}`)
}

func TestAProcessWithoutTheStateGoesOnOnlyWithTheSameSettings(t *testing.T) {
	each(t, withOwnLog, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("COLUMN_EXCLUDE_LIST=@.users.email").Ready()
		db.exec("INSERT INTO users VALUES (2, 'Bob', 'bob-private')")
		for slip, why := range map[string]string{"STREAM=": "other settings", "COLUMN_EXCLUDE_LIST=": "other settings", "TABLES=@.users": "other settings", "BUDGET=": "kept elsewhere"} {
			db.with(p, []string{"STATE=", "ON_GAP=resnapshot", slip}, func() {
				for _, command := range []string{"poll", "setup", "recover"} {
					p.Fails(2, command, why)
				}
				same(t, 1, len(p.Findings("foreign-log")))
				has(t, p.Must("teardown").Stdout, "so it stays")
			})
		}
		lacks(t, everything(t, p.Dir), "bob-private")
		p.DeleteState()
		expect(p, `c users {"id":2}`)

		p.DeleteState()
		p.Set("STREAM=").Must("teardown", "--drop-adopted")
		p.Fails(1, "poll", "not set up")
	})
}

func TestWithoutADigestNothingGoesToTheDefaultFile(t *testing.T) {
	each(t, withOwnLog, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline().Ready()
		db.exec(map[string]string{
			onSlot:             "COMMENT ON PUBLICATION " + db.name + " IS 'Made by rowferry, whose teardown command drops it.'",
			onPostgresTriggers: "UPDATE " + db.name + "_capture.changes SET new_row = NULL WHERE id = -1",
			onMariaDB:          "UPDATE " + db.name + "_capture_changes SET new_row = NULL WHERE id = -1",
		}[source], "INSERT INTO orders VALUES (2, 5)")
		same(t, 1, len(p.Findings("mark-outdated")))
		p.DeleteState()
		db.with(p, []string{"STATE=", "STREAM="}, func() {
			p.Fails(2, "poll", "would go to a local file")
			has(t, p.Must("teardown").Stdout, "so it stays")
		})
		if _, err := os.Stat(filepath.Join(p.Dir, ".rowferry", "events.jsonl")); err == nil {
			t.Error("the default file was made")
		}
		expect(p, `c orders {"id":2}`)
	})
}

func TestASaltMayBeASecret(t *testing.T) {
	t.Parallel()
	db := open(t, onSlot)
	p := db.pipeline("COLUMN_MASK_HASH_V2_SHA_256=@.users.email", "COLUMN_MASK_SALT=pepper").OnAWS(testbed.AWSOptions{})
	p.Must("setup")
	before := harness.ByPosition(p.Next(), "users")
	p.Set("COLUMN_MASK_SALT=secretsmanager://salt").Fails(1, "poll", "ROWFERRY_COLUMN_MASK_SALT")
	same(t, true, p.Status().Position != "")

	p.AWS.Secrets.Set("salt", "pepper\n")
	db.exec("UPDATE users SET name = name")
	same(t, before, harness.ByPosition(p.Next(), "users"))
	p.AWS.Secrets.Set("salt", "rotated")
	lacks(t, p.Fails(2, "poll", "salt").Stderr, "pepper", "rotated")
}
