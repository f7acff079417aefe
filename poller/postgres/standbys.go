package postgres

import (
	"context"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/pg"
	"github.com/rowferry/rowferry/shared/retry"
)

const (
	// A read waits the first of these for its standbys if it has older WAL to go on with, and else the second.
	briefWait, longWait = 250 * time.Millisecond, 5 * time.Second
	everything          = pg.LSN(math.MaxUint64)
)

// standbys is how far those have come that a failover would choose from.
type standbys struct {
	// Names is synchronous_standby_names, and Flushed the places of the standbys that count for it.
	Names   string
	Flushed []pg.LSN
	// CommitsWait says that by default nothing is visible before those have it.
	CommitsWait bool
	// Hidden says that there are standbys whose places this role may not see.
	Hidden bool
	// Slots is the lowest place of those in synchronized_standby_slots, which a slot's copy does not wait for.
	Slots *pg.LSN
}

const standbysSQL = `SELECT json_build_object('standbys', json_build_object('names', names,
	'flushed', CASE WHEN names <> '' THEN array(SELECT flush_lsn FROM pg_stat_get_wal_senders() WHERE sync_state IN ('sync', 'quorum') AND flush_lsn IS NOT NULL) END,
	'commitsWait', current_setting('synchronous_commit') NOT IN ('off', 'local'),
	'hidden', names <> '' AND EXISTS (SELECT FROM pg_stat_get_wal_senders() WHERE sync_state IS NULL),
	'slots', (SELECT min(coalesce(restart_lsn, '0/0'))
		FROM regexp_split_to_table(lower(current_setting('synchronized_standby_slots', true)), '[\s,"]+') wanted
			LEFT JOIN pg_get_replication_slots() ON slot_name = wanted WHERE wanted <> '')))
FROM current_setting('synchronous_standby_names') names`

var standbyCount = regexp.MustCompile(`(?i)^\s*(?:(?:any|first)\s+)?(\d+)\s*\(`)

// confirmed is the place below which a failover loses nothing.
func (s standbys) confirmed() pg.LSN {
	place, needed := everything, 1
	if s.Slots != nil {
		place = *s.Slots
	}
	if s.Names == "" || s.Hidden {
		return place
	}
	if match := standbyCount.FindStringSubmatch(s.Names); match != nil {
		needed, _ = strconv.Atoi(match[1])
	}
	if len(s.Flushed) < needed || needed < 1 {
		return 0
	}
	return min(place, slices.Sorted(slices.Values(s.Flushed))[len(s.Flushed)-needed])
}

const (
	standbyAway = "a standby in synchronous_standby_names or synchronized_standby_slots is away or behind, and only what it has is published"
	standbyFix  = "Bring it back, or take it out of that setting. For the first setting, ROWFERRY_SYNCHRONOUS_STANDBYS=ignore also goes on without it"
)

// awaited leaves out those that the user ignores. The server itself makes a failover slot wait for Slots.
func (s *Source) awaited(all standbys) standbys {
	if s.settings.SynchronousStandbys == "ignore" {
		return standbys{Slots: all.Slots}
	}
	return all
}

// safeEnd is the end of the log, or of what the synchronous standbys have of it.
func (r *reader) safeEnd(ctx context.Context) (pg.LSN, error) {
	st := r.status
	if st.Standby || st.Flushed <= r.position.lsn {
		return st.Flushed, nil
	}
	now, began, timeout := r.awaited(st.Standbys), time.Now(), min(longWait, pg.TimeLeft(ctx)/2)
	if now.Hidden {
		r.out.Warn("the database user cannot see how far the synchronous standbys are, so a failover may end in a gap: grant it pg_read_all_stats")
	}
	for pause := time.Millisecond; now.confirmed() < st.Flushed; pause = min(2*pause, briefWait/2) {
		switch waited := time.Since(began); {
		case now.confirmed() > r.position.lsn && waited > min(briefWait, timeout):
			return now.confirmed(), nil
		case waited > timeout && timeout < longWait && (r.reachedEnd || r.position != r.start):
			r.out.Warn(standbyAway)
			return 0, retry.Sleep(ctx, longWait*2) // The run has done what it could, and its time ends first.
		case waited > timeout:
			return 0, &poller.StalledError{Reason: standbyAway + ". " + standbyFix}
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return 0, err
		}
		var fresh struct{ Standbys standbys }
		if err := r.main.Read(ctx, &fresh, pg.Query(standbysSQL)); err != nil {
			return 0, fmt.Errorf("asking how far the standbys are: %w", err)
		}
		now = r.awaited(fresh.Standbys)
	}
	return st.Flushed, nil
}
