package verify

import (
	"context"
	"time"

	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/internal/state"
	"github.com/rowferry/rowferry/poller/snapshot"
)

// longestIdle is short of when a server or a firewall may drop a connection.
const longestIdle = 10 * time.Second

// connection is the one to the source, which all tables share.
type connection struct {
	source snapshot.Source
	job    snapshot.Job
	reader snapshot.Reader
	usedAt time.Time
}

// with opens a table for one reading.
func (c *connection) with(ctx context.Context, table state.Table, out *poller.Output, use func(snapshot.Table) error) (err error) {
	if time.Since(c.usedAt) > longestIdle {
		c.close()
	}
	if c.reader == nil {
		if c.reader, err = c.source.NewReader(c.job); err != nil {
			return err
		}
	}
	opened, err := c.reader.Open(ctx, table, "", out)
	if err == nil {
		err = use(opened)
	}
	c.usedAt = time.Now()
	return err
}

// close also ends what is known of the tables' definitions. The next reading connects again.
func (c *connection) close() {
	if c.reader != nil {
		c.reader.Close()
	}
	c.reader = nil
}
