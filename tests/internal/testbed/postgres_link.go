package testbed

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/url"
	"sync"
	"time"
)

// Traffic is what has passed a PostgresLink.
type Traffic struct{ Connections, RoundTrips, Statements int }

// PostgresLink is the network between its clients and a Postgres without TLS.
type PostgresLink struct {
	listener net.Listener
	latency  time.Duration

	mu      sync.Mutex
	traffic Traffic
}

// StartPostgresLink listens until ctx ends. It adds latency to each round trip, and slows no transfer.
func StartPostgresLink(ctx context.Context, server *Postgres, latency time.Duration) (*PostgresLink, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address(0))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	l := &PostgresLink{listener: listener, latency: latency}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(ctx, client, address(server.Port))
		}
	}()
	return l, nil
}

// URL is a database's through the link.
func (l *PostgresLink) URL(db *Database) string {
	parsed, _ := url.Parse(db.URL)
	parsed.Host = l.listener.Addr().String()
	return parsed.String()
}

// Take returns the traffic since its last call.
func (l *PostgresLink) Take() (traffic Traffic) {
	l.count(func(t *Traffic) { traffic, *t = *t, Traffic{} })
	return traffic
}

func (l *PostgresLink) count(add func(*Traffic)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	add(&l.traffic)
}

func (l *PostgresLink) serve(ctx context.Context, client net.Conn, target string) {
	defer client.Close()
	server, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	l.count(func(t *Traffic) { t.Connections++ })
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	from, to := bufio.NewReader(server), bufio.NewWriter(client)
	for l.pass(from, to) == nil {
	}
}

// pass forwards one of the server's messages. A round trip ends with one that the client has to wait for.
func (l *PostgresLink) pass(from *bufio.Reader, to *bufio.Writer) error {
	header, err := from.Peek(5)
	if err != nil {
		return err
	}
	kind, size := header[0], int64(binary.BigEndian.Uint32(header[1:]))
	awaited := kind == 'Z'
	if kind == 'R' {
		const signedIn, lastProof = 0, 12
		if header, err = from.Peek(9); err != nil {
			return err
		}
		awaited = header[8] != signedIn && header[8] != lastProof
	}
	if awaited {
		l.count(func(t *Traffic) { t.RoundTrips++ })
		time.Sleep(l.latency)
	} else if kind == 'C' {
		l.count(func(t *Traffic) { t.Statements++ })
	}
	if _, err := io.CopyN(to, from, 1+size); err != nil || from.Buffered() > 0 {
		return err
	}
	return to.Flush()
}
