package sqlserver

import (
	"strings"
	"testing"
	"time"

	standin "github.com/rowferry/rowferry/tests/internal/sqlserver"
)

func TestDoctorCuresEachFinding(t *testing.T) {
	for name, c := range map[string]struct {
		check string
		fault bool
		stage func(db *database)
	}{
		"stopped job":     {"capture-stopped", true, func(db *database) { db.StopCapture(); db.Advance(time.Hour) }},
		"short retention": {"short-retention", false, func(db *database) { db.exec("EXEC sys.sp_cdc_change_job @job_type = 'cleanup', @retention = 60") }},
		"added column":    {"uncaptured-columns", false, func(db *database) { db.write("ALTER TABLE t ADD w int") }},
		"new table":       {"table-not-captured", true, func(db *database) { db.write("CREATE TABLE u (id int PRIMARY KEY)") }},
		"cleanup": {"gap", true, func(db *database) {
			db.exec("INSERT INTO t VALUES (1, 0)", "INSERT INTO t VALUES (2, 0)")
			db.RunCleanup(0)
		}},
		"cleanup is near": {"backlog", false, func(db *database) {
			db.write("INSERT INTO t VALUES (1, 0)")
			db.Advance(60 * time.Hour)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			p, db := ready(t, oneTable)
			same(t, len(p.Doctor().Findings), 0)
			c.stage(db)
			p.Fix(c.check, c.fault, func(sql string) { db.write(sql) }, nil)
		})
	}
}

func TestDoctorCuresTheReadersRightsAndTheTableList(t *testing.T) {
	p, db := ready(t, oneTable+"; EXEC sys.sp_cdc_enable_db; EXEC sys.sp_cdc_enable_table 'dbo', 't', @role_name = 'gate'")
	db.asReader(p)
	p.Fix("no-select-right", true, func(sql string) { db.write(sql) }, nil)
	p.Set("TABLES=dbo.t,dbo.nothing").Fix("unknown-table", true, nil, func() { p.Set("TABLES=dbo.t") })
	same(t, p.Doctor().Healthy, true)
}

func TestAPausedPipelineWarnsBeforeCleanup(t *testing.T) {
	p, db := ready(t, oneTable)
	db.asReader(p, "GRANT SELECT ON t TO reader")
	db.write("INSERT INTO t VALUES (1, 0)")
	db.Advance(40 * time.Hour)
	o := p.Set("PAUSED=true").Must("poll")
	same(t, len(o.Warnings), 0)
	same(t, (*o.CleanupSeconds+1800)/3600, 32)
	warns(t, p.Set("CDC_RETENTION=48h").Must("poll"), "cleanup may remove unread changes in 8h")
}

func TestDoctorKnowsWhoMayEnableCapture(t *testing.T) {
	t.Parallel()
	db := onStandIn(t, standin.Options{})
	p := db.pipeline(oneTable)
	db.asReader(p, "GRANT SELECT ON t TO reader")
	p.Set("ADMIN_SOURCE=").Fix("setup-refused", true, nil, func() {
		p.Fails(1, "setup", "sysadmin")
		db.write("EXEC sys.sp_cdc_enable_db")
		same(t, strings.Contains(p.Findings("setup-refused")[0].Problem, "db_owner"), true)
		db.write("ALTER ROLE db_owner ADD MEMBER reader")
	})
	p.Must("setup")
}

func TestASnapshotNeedsNoRightOnAnExcludedColumn(t *testing.T) {
	t.Parallel()
	db := onStandIn(t, standin.Options{})
	p := db.pipeline("CREATE TABLE t (id int PRIMARY KEY, v int, secret int); INSERT INTO t VALUES (1, 2, 3)", `COLUMN_EXCLUDE_LIST=dbo\.t\.secret`)
	db.write("EXEC sys.sp_cdc_enable_db", enableTable+", @captured_column_list = 'id, v'")
	db.asReader(p, "GRANT SELECT ON t (id, v) TO reader")
	p.Must("setup")
	same(t, string(expect(p, `r t {"id":1}`)[0].Event.After), `{"id":1,"v":2}`)
}
