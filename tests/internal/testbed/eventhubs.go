package testbed

import (
	"bufio"
	"cmp"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/rowferry/rowferry/events"
)

// Hub is an event hub. MaxBytes limits an event and a batch, and is the Standard tier's if zero.
type Hub struct {
	Name                 string
	Partitions, MaxBytes int
}

const (
	serverBusy = "com.microsoft:server-busy"
	// busyWait is how long a namespace whose units are spent asks to be left alone.
	busyWait = 4 * time.Second
)

// HubEvent is an event that a hub has accepted.
type HubEvent struct {
	Partition  int
	Body       []byte
	Properties map[string]string
}

// Record is the event as a consumer sees it.
func (e HubEvent) Record() events.Record {
	record := events.Record{Topic: e.Properties["rowferry_topic"], Value: e.Body}
	if key, found := e.Properties["rowferry_key"]; found {
		record.Key = []byte(key)
	}
	return record
}

// EventHubsFaults are what goes wrong in a namespace.
type EventHubsFaults struct {
	// Down closes every connection before its next frame has any effect.
	Down bool
	// Denied takes away the client's role.
	Denied bool
	// Throttle refuses a batch as server-busy.
	Throttle func() bool
	// LoseReply is asked after a batch is stored, and closes the connection if it returns true.
	LoseReply func() bool
	// ThroughputUnits, unless it is zero, stands in for the namespace's own.
	ThroughputUnits int
	// Latency delays the answer to each batch.
	Latency time.Duration
	// Discard accepts batches at any rate, without reading or keeping them.
	Discard bool
}

// EventHubs is a namespace, as an AMQP listener. It enforces the documented limits, and checks no signature.
type EventHubs struct {
	listener net.Listener
	serving  sync.WaitGroup

	mu          sync.Mutex
	faults      EventHubsFaults
	hubs        map[string]*hubLog
	connections map[net.Conn]bool
	units       int
	quota       Quota
	busyUntil   time.Time
	throttled   int
	sent        int
}

type hubLog struct {
	Hub
	accepted   []HubEvent
	partitions map[int][]*amqp.Message
}

// StartEventHubs starts a namespace with these hubs, and one throughput unit.
func StartEventHubs(hubs ...Hub) (*EventHubs, error) {
	listener, err := net.Listen("tcp", address(0))
	if err != nil {
		return nil, err
	}
	e := &EventHubs{listener: listener, units: 1, hubs: map[string]*hubLog{}, connections: map[net.Conn]bool{}}
	for _, hub := range hubs {
		e.SetHub(hub)
	}
	e.serving.Go(e.accept)
	return e, nil
}

// NewEventHubs is StartEventHubs for a test.
func NewEventHubs(t testing.TB, hubs ...Hub) *EventHubs {
	t.Helper()
	e, err := StartEventHubs(hubs...)
	Must(t, err)
	t.Cleanup(e.Stop)
	return e
}

// Stop closes the listener and its connections.
func (e *EventHubs) Stop() {
	e.listener.Close()
	e.mu.Lock()
	for connection := range e.connections {
		connection.Close()
	}
	e.connections = nil
	e.mu.Unlock()
	e.serving.Wait()
}

// ConnectionString leads a client here.
func (e *EventHubs) ConnectionString() string {
	return "Endpoint=sb://" + e.listener.Addr().String() + ";SharedAccessKeyName=test;SharedAccessKey=fake;UseDevelopmentEmulator=true"
}

// SetHub creates a hub, or changes its partitions and its limit.
func (e *EventHubs) SetHub(hub Hub) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.hubs[hub.Name] == nil {
		e.hubs[hub.Name] = &hubLog{partitions: map[int][]*amqp.Message{}}
	}
	hub.MaxBytes = cmp.Or(hub.MaxBytes, 1<<20)
	e.hubs[hub.Name].Hub = hub
}

// WithUnits sets its throughput units, which each admit what a Quota does.
func (e *EventHubs) WithUnits(units int) *EventHubs {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.units = units
	return e
}

// SetFaults replaces the faults. Their functions are called one at a time.
func (e *EventHubs) SetFaults(faults EventHubsFaults) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.faults = faults
}

// Accepted returns a hub's events, in order of arrival.
func (e *EventHubs) Accepted(hub string) []HubEvent {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.hubs[hub].accepted)
}

// Throttled counts the batches that were refused as server-busy.
func (e *EventHubs) Throttled() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.throttled
}

// Sent counts the events that it was sent, accepted or not.
func (e *EventHubs) Sent() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sent
}

func (e *EventHubs) accept() {
	for {
		connection, err := e.listener.Accept()
		if err != nil {
			return
		}
		e.mu.Lock()
		if e.connections == nil {
			connection.Close()
		} else {
			e.connections[connection] = true
			c := &hubConnection{namespace: e, amqpWire: &amqpWire{Conn: connection, in: bufio.NewReaderSize(connection, amqpFrameBytes)}}
			e.serving.Go(c.serve)
		}
		e.mu.Unlock()
	}
}

func (e *EventHubs) currentFaults() EventHubsFaults {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.faults
}

func (e *EventHubs) find(name string) (hub Hub, found bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if log := e.hubs[name]; log != nil {
		return log.Hub, true
	}
	return Hub{}, false
}

func (e *EventHubs) partition(hub string, partition int) []*amqp.Message {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.hubs[hub].partitions[partition]
}

// store keeps all of a batch, or names the reason to keep none.
func (e *EventHubs) store(hub string, partition int, batch []byte) (refusal amqp.ErrCond, loseReply bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	log := e.hubs[hub]
	switch {
	case len(batch) > log.MaxBytes:
		return amqp.ErrCondMessageSizeExceeded, false
	case e.faults.Discard:
		return "", false
	}
	messages, err := unpackBatch(batch)
	if err != nil {
		return amqp.ErrCondDecodeError, false
	}
	e.sent += len(messages)
	if e.faults.Throttle != nil && e.faults.Throttle() || !e.admit(len(messages), len(batch)) {
		e.throttled++
		return serverBusy, false
	}
	for _, message := range messages {
		sequence := len(log.partitions[partition])
		message.Annotations = amqp.Annotations{"x-opt-sequence-number": int64(sequence), "x-opt-offset": strconv.Itoa(sequence)}
		event := HubEvent{Partition: partition, Body: message.GetData(), Properties: map[string]string{}}
		for name, value := range message.ApplicationProperties {
			event.Properties[name], _ = value.(string)
		}
		log.partitions[partition], log.accepted = append(log.partitions[partition], message), append(log.accepted, event)
	}
	return "", e.faults.LoseReply != nil && e.faults.LoseReply()
}

// admit lets a batch in unless the namespace's units are spent. It then refuses all for the time that it asks to be left alone.
func (e *EventHubs) admit(count, bytes int) bool {
	switch {
	case time.Now().Before(e.busyUntil):
	case e.quota.Admit(float64(cmp.Or(e.faults.ThroughputUnits, e.units)), count, bytes):
		return true
	default:
		e.busyUntil = time.Now().Add(busyWait)
	}
	return false
}

func (e *EventHubs) spent() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return time.Now().Before(e.busyUntil)
}

// unpackBatch reads the message whose data sections are each a message.
func unpackBatch(batch []byte) ([]*amqp.Message, error) {
	var envelope amqp.Message
	if err := envelope.UnmarshalBinary(batch); err != nil {
		return nil, err
	}
	messages := make([]*amqp.Message, len(envelope.Data))
	for i, section := range envelope.Data {
		messages[i] = new(amqp.Message)
		if err := messages[i].UnmarshalBinary(section); err != nil {
			return nil, err
		}
	}
	return messages, nil
}
