package main

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// A broker measures a client's rate in this many samples of a second, and never over less than all but one.
const kafkaSamples = 11

// kafkaQuota is a broker's producer_byte_rate, in front of kfake. A request is always stored. If it
// exceeds the quota, its answer names a delay, for which the connection is not read.
type kafkaQuota struct {
	rate float64

	mu             sync.Mutex
	samples        []kafkaSample
	records, bytes int
}

type kafkaSample struct {
	began time.Time
	bytes float64
}

func (q *kafkaQuota) charge(records, size int) (delay time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := time.Now()
	for len(q.samples) > 0 && now.Sub(q.samples[0].began) >= kafkaSamples*time.Second {
		q.samples = q.samples[1:]
	}
	if len(q.samples) == 0 || now.Sub(q.samples[len(q.samples)-1].began) >= time.Second {
		q.samples = append(q.samples, kafkaSample{began: now})
	}
	q.samples[len(q.samples)-1].bytes += float64(size)
	q.records, q.bytes = q.records+records, q.bytes+size
	needed := 0.0
	for _, sample := range q.samples {
		needed += sample.bytes / q.rate
	}
	return max(0, time.Duration(needed*float64(time.Second))-max(now.Sub(q.samples[0].began), (kafkaSamples-1)*time.Second))
}

func (q *kafkaQuota) traffic() traffic {
	q.mu.Lock()
	defer q.mu.Unlock()
	return traffic{q.records, float64(q.bytes) / float64(q.records)}
}

func (q *kafkaQuota) listen(network, address string) (net.Listener, error) {
	listener, err := net.Listen(network, address) //nolint:noctx // kfake gives none.
	return quotaListener{listener, q}, err
}

type quotaListener struct {
	net.Listener
	quota *kafkaQuota
}

func (l quotaListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	c := &quotaConn{Conn: conn, quota: l.quota, answered: make(chan time.Duration, 1)}
	c.answered <- 0
	return c, err
}

// quotaConn passes on one request at a time, as a broker takes them. kfake writes each answer in one piece.
type quotaConn struct {
	net.Conn
	quota    *kafkaQuota
	request  bytes.Buffer
	delay    time.Duration
	answered chan time.Duration
}

func (c *quotaConn) Read(p []byte) (int, error) {
	if c.request.Len() == 0 {
		time.Sleep(<-c.answered)
		if _, err := io.CopyN(&c.request, c.Conn, 4); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(&c.request, c.Conn, int64(binary.BigEndian.Uint32(c.request.Bytes()))); err != nil {
			return 0, err
		}
		if c.delay = 0; kmsg.Key(binary.BigEndian.Uint16(c.request.Bytes()[4:])) == kmsg.Produce {
			records, err := producedRecords(c.request.Bytes()[4:])
			if err != nil {
				return 0, err
			}
			c.delay = c.quota.charge(records, c.request.Len())
		}
	}
	return c.request.Read(p)
}

func (c *quotaConn) Write(answer []byte) (int, error) {
	if c.delay > 0 {
		// throttle_time_ms is the last field, before an empty list of tags.
		binary.BigEndian.PutUint32(answer[len(answer)-5:], uint32(c.delay.Milliseconds()))
	}
	time.Sleep(callLatency)
	c.answered <- c.delay
	return c.Conn.Write(answer)
}

// producedRecords skips the header: the key, the version, a number, the client's name and no tags.
func producedRecords(request []byte) (records int, _ error) {
	produce := kmsg.ProduceRequest{Version: int16(binary.BigEndian.Uint16(request[2:]))}
	if err := produce.ReadFrom(request[10+binary.BigEndian.Uint16(request[8:])+1:]); err != nil {
		return 0, err
	}
	for _, topic := range produce.Topics {
		for _, partition := range topic.Partitions {
			var batch kmsg.RecordBatch
			if err := batch.ReadFrom(partition.Records); err != nil {
				return 0, err
			}
			records += int(batch.NumRecords)
		}
	}
	return records, nil
}
