package safety

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const (
	usersRead  = `r users {"id":1}`
	ordersRead = `r orders {"id":1}`
)

func TestSetupTakesTheSnapshotsThatAChangeNeeds(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("SKIPPED_OPERATIONS=u").Ready()
		for _, step := range []struct {
			settings []string
			says     string
			events   []string
		}{
			{[]string{"TOMBSTONES_ON_DELETE=true"}, "ROWFERRY_TOMBSTONES_ON_DELETE was 'false', and is now 'true'", nil},
			{[]string{"COLUMN_EXCLUDE_LIST=@.users.name"}, "until their retention ends", nil},
			{[]string{"COLUMN_MASK_HASH_V2_SHA_256=@.users.email", "COLUMN_MASK_SALT=first-salt"}, "a snapshot is requested of " + db.schema + ".users", []string{usersRead}},
			{[]string{"COLUMN_MASK_SALT=second-salt"}, "a salt with the digest", []string{usersRead}},
			{[]string{"TIME_PRECISION_MODE=connect"}, "ROWFERRY_TIME_PRECISION_MODE", []string{usersRead, ordersRead}},
			{[]string{"SKIPPED_OPERATIONS=u,d"}, "ROWFERRY_SKIPPED_OPERATIONS", nil},
			{[]string{"SKIPPED_OPERATIONS="}, "ROWFERRY_SKIPPED_OPERATIONS", []string{usersRead, ordersRead}},
			{[]string{"TOPIC_PREFIX=other", "SNAPSHOT=never"}, "consumers need a snapshot", nil},
		} {
			outcome := p.Set(db.expand(step.settings...)...).Must("setup")
			has(t, outcome.Stdout, step.says)
			lacks(t, outcome.Stdout+outcome.Stderr, "first-salt", "second-salt")
			expect(p, step.events...)
		}
		lacks(t, p.Must("setup").Stdout, `"changes"`)
	})
}

func TestSetupMovesAPipelineToANewStreamButNotBackToTheDefault(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline().Ready()
		db.exec("INSERT INTO orders VALUES (2, 5)")
		p.Set("STREAM=").Fails(2, "setup", "ROWFERRY_STREAM is not set", p.StreamFile())

		moved := filepath.Join(p.Dir, "moved.jsonl")
		has(t, p.Set("STREAM=file://"+moved).Must("setup").Stdout, "the old one gets no more")
		expect(p)
		text, err := os.ReadFile(moved)
		testbed.Must(t, err)
		same(t, []int{1, 3}, []int{strings.Count(string(text), `"op":"c"`), strings.Count(string(text), `"op":"r"`)})
		p.Set("STREAM=file://"+p.StreamFile()).Fails(2, "poll", moved)
	})
}

func TestSetupPrintsTheWarehouseStepsForANewKey(t *testing.T) {
	t.Parallel()
	db := open(t, onPostgresTriggers)
	p := db.pipeline().Ready()
	has(t, p.Set("MESSAGE_KEY_COLUMNS=public.users:email").Must("setup").Stdout, "the key of public.users changes", "builds the warehouse's table anew")
	expect(p, `r users {"email":"ann-private"}`)
}

func TestSetupShowsMoreOfAColumnOnlyIfItIsNamed(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("COLUMN_EXCLUDE_LIST=@.users.email", "COLUMN_TRUNCATE_TO_1_CHARS=@.users.name").Ready()
		for _, weaker := range [][]string{
			{"COLUMN_EXCLUDE_LIST="},
			{"COLUMN_EXCLUDE_LIST=", "COLUMN_MASK_HASH_V2_MD5_WITH_SALT_x=@.users.email"},
			{"COLUMN_EXCLUDE_LIST=", "COLUMN_INCLUDE_LIST=.*"},
			{"COLUMN_EXCLUDE_LIST=", "COLUMN_REVEAL_LIST=@.users.name"},
			{"COLUMN_TRUNCATE_TO_1_CHARS=", "COLUMN_TRUNCATE_TO_2_CHARS=@.users.name"},
		} {
			db.with(p, weaker, func() { p.Fails(2, "setup", "ROWFERRY_COLUMN_REVEAL_LIST") })
		}
		expect(p)

		// A table that leaves takes its rules along, and may not come back without them.
		p.Set(db.expand("TABLES=@.orders", "COLUMN_EXCLUDE_LIST=", "COLUMN_TRUNCATE_TO_1_CHARS=")...).Must("setup")
		p.Set(db.expand("TABLES=@.orders,@.users", "COLUMN_TRUNCATE_TO_1_CHARS=@.users.name")...).Fails(2, "setup", "users.email")
		db.with(p, []string{"COLUMN_TRUNCATE_TO_99_CHARS=@.users.email"}, func() { p.Fails(2, "setup", "users.email") })
		p.Set(db.expand("COLUMN_EXCLUDE_LIST=@.users.email")...).Must("setup")
		expect(p, usersRead)
		lacks(t, everything(t, p.Dir), "ann-private")

		p.Set(db.expand("COLUMN_EXCLUDE_LIST=", "COLUMN_REVEAL_LIST=@.users.email")...).Must("setup")
		has(t, string(expect(p.Set("COLUMN_REVEAL_LIST="), usersRead)[0].Value), "ann-private")
	})
}

func TestARenamedColumnIsNotRevealedWithItsOldRule(t *testing.T) {
	each(t, []string{onSlot, onPostgresTriggers}, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("COLUMN_EXCLUDE_LIST=@.users.email").Ready()
		db.exec("ALTER TABLE users RENAME email TO contact")
		p.Set("COLUMN_EXCLUDE_LIST=").Fails(2, "setup", "public.users.contact")
		p.Set("COLUMN_EXCLUDE_LIST=public.users.contact").Must("setup")
		expect(p)
	})
}

func TestSettingsCanChangeDuringAGap(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline().Ready()
		db.loseLog(db.name)
		p.Set(db.expand("COLUMN_EXCLUDE_LIST=@.users.email")...).Fails(1, "setup", "rowferry recover")
		p.Must("recover")
		lacks(t, fmt.Sprintf("%s", harness.ByPosition(expect(p, usersRead, ordersRead), "users")), "ann-private")
	})
}

func TestATableDoesNotReturnWithoutItsIncludeList(t *testing.T) {
	t.Parallel()
	db := open(t, onSlot)
	p := db.pipeline("TABLES=@.users", "COLUMN_INCLUDE_LIST=@.users.id").Ready()
	p.Change("TABLES=public.orders", "COLUMN_INCLUDE_LIST=")
	p.Set("TABLES=public.*").Fails(2, "setup", "public.users.email", "ROWFERRY_COLUMN_REVEAL_LIST")
	expect(p.Change("COLUMN_INCLUDE_LIST=public.users.id,public.orders..*"), usersRead, ordersRead)
}

func TestAMissingExclusionCapturesNoTable(t *testing.T) {
	each(t, allSources, func(t *testing.T, source string) {
		db := open(t, source)
		p := db.pipeline("TABLES=@.*", "TABLES_EXCLUDE=@.users").Ready()
		p.Set("TABLES_EXCLUDE=").Fails(2, "setup", "ROWFERRY_TABLES_EXCLUDE is not set")
		expect(p)
		expect(p.Change(db.expand("TABLES=@.*,@.users")...), usersRead)
	})
}
