package testbed

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/go-amqp"
)

const amqpWindow = 1 << 30

var (
	partitionAddress = regexp.MustCompile(`^([^/]+)(?:(?:/ConsumerGroups/\$Default)?/Partitions/(\d+))?$`)
	afterSequence    = regexp.MustCompile(`x-opt-sequence-number > '(\d+)'`)
)

// hubConnection is one client. The listener answers on the client's own channel and handle numbers.
type hubConnection struct {
	*amqpWire
	namespace *EventHubs
	links     map[[2]int]*hubLink // by channel and handle
	claims    map[string]bool     // by hub
}

type hubLink struct {
	channel, handle int
	// target is where a client's receiver expects replies. hub is empty for $cbs and $management.
	target, hub string
	partition   int
	detached    atomic.Bool

	// What the client is sending.
	delivery int
	message  []byte

	// What it has been sent, and how far its credit goes.
	sent   int
	credit atomic.Int64
}

func (c *hubConnection) serve() {
	c.links, c.claims = map[[2]int]*hubLink{}, map[string]bool{}
	defer func() {
		c.Close()
		c.forget(func(*hubLink) bool { return true })
		c.namespace.mu.Lock()
		defer c.namespace.mu.Unlock()
		delete(c.namespace.connections, c.Conn)
	}()
	for open := c.greet() == nil; open; {
		frame, err := c.next()
		open = err == nil && !c.namespace.currentFaults().Down && c.handle(frame)
	}
}

func (c *hubConnection) forget(which func(*hubLink) bool) {
	for key, link := range c.links {
		if which(link) {
			link.detached.Store(true)
			delete(c.links, key)
		}
	}
}

func (c *hubConnection) handle(frame amqpFrame) (stayOpen bool) {
	channel, field := frame.channel, frame.performative.field
	linkAt := func(index int) *hubLink { return c.links[[2]int{channel, field(index).number()}] }
	switch frame.performative[2] {
	case amqpOpen:
		c.perform(0, amqpOpen, amqpString("testbed"), amqpNull, amqpUint(amqpFrameBytes), amqpUshort(4999))
	case amqpBegin:
		c.perform(channel, amqpBegin, amqpUshort(channel), amqpUint(0), amqpUint(amqpWindow), amqpUint(amqpWindow))
	case amqpAttach:
		c.attach(channel, field)
	case amqpFlow:
		if link := linkAt(4); link != nil && !field(4).isNull() {
			link.credit.Store(int64(field(5).number() + field(6).number()))
		}
	case amqpTransfer:
		link := linkAt(0)
		if link == nil {
			return false
		}
		if link.message == nil {
			link.delivery = field(1).number()
		}
		link.message = append(link.message, frame.payload...)
		return field(5).isTrue() || c.receive(link)
	case amqpDetach:
		if link := linkAt(0); link != nil {
			c.forget(func(other *hubLink) bool { return other == link })
			c.perform(channel, amqpDetach, field(0), amqpTrue)
		}
	case amqpEnd:
		c.forget(func(link *hubLink) bool { return link.channel == channel })
		c.perform(channel, amqpEnd)
	case amqpClose:
		c.perform(0, amqpClose)
		return false
	}
	return true
}

func (c *hubConnection) attach(channel int, field func(int) amqpValue) {
	name, handle, clientReceives, source, target := field(0), field(1), field(2).isTrue(), field(5), field(6)
	link := &hubLink{channel: channel, handle: handle.number()}
	role, node := amqpTrue, target.field(0).text()
	if clientReceives {
		role, node, link.target = amqpFalse, source.field(0).text(), target.field(0).text()
	}
	limit, refusal := c.locate(link, node)
	if refusal != "" {
		c.perform(channel, amqpAttach, name, handle, role)
		c.perform(channel, amqpDetach, handle, amqpTrue, amqpList(amqpError, amqpSymbol(string(refusal))))
		return
	}
	c.links[[2]int{channel, link.handle}] = link
	c.perform(channel, amqpAttach, name, handle, role, field(3), field(4), source, target, amqpNull, amqpNull, amqpUint(0), amqpUlong(limit))
	if !clientReceives {
		c.perform(channel, amqpFlow, amqpUint(0), amqpUint(amqpWindow), amqpUint(0), amqpUint(amqpWindow), handle, amqpUint(0), amqpUint(amqpWindow))
	} else if link.hub != "" {
		first := 0
		if after := afterSequence.FindSubmatch(source); after != nil {
			first, _ = strconv.Atoi(string(after[1]))
			first++
		}
		c.namespace.serving.Go(func() { c.feed(link, first) })
	}
}

// locate finds a link's partition, which is the first if it names none, and returns its size limit.
func (c *hubConnection) locate(link *hubLink, node string) (limit int, refusal amqp.ErrCond) {
	if node == "$cbs" || node == "$management" {
		return 1 << 20, ""
	}
	parts := partitionAddress.FindStringSubmatch(node)
	if parts == nil {
		return 0, amqp.ErrCondNotFound
	}
	link.hub = parts[1]
	link.partition, _ = strconv.Atoi(parts[2])
	switch hub, found := c.namespace.find(link.hub); {
	case !found:
		return 0, amqp.ErrCondNotFound
	case !c.claims[link.hub] || c.namespace.currentFaults().Denied:
		return 0, amqp.ErrCondUnauthorizedAccess
	case link.partition >= hub.Partitions:
		return 0, "com.microsoft:argument-out-of-range"
	default:
		return hub.MaxBytes, ""
	}
}

// receive acts on a whole message.
func (c *hubConnection) receive(link *hubLink) (stayOpen bool) {
	message, delivery, outcome := link.message, amqpUint(link.delivery), amqpList(amqpAccepted)
	link.message = nil
	settle := func() { c.perform(link.channel, amqpDisposition, amqpTrue, delivery, amqpNull, amqpTrue, outcome) }
	if link.hub == "" {
		settle()
		return c.answer(message)
	}
	refusal, loseReply := c.namespace.store(link.hub, link.partition, message)
	if refusal != "" {
		description := "refused"
		if refusal == serverBusy && c.namespace.spent() {
			description = fmt.Sprintf("The entity is being throttled. Please wait %.0f seconds and try again.", busyWait.Seconds())
		}
		outcome = amqpList(amqpRejected, amqpList(amqpError, amqpSymbol(string(refusal)), amqpString(description)))
	}
	if !loseReply {
		time.AfterFunc(c.namespace.currentFaults().Latency, func() {
			if !link.detached.Load() {
				settle()
			}
		})
	}
	return !loseReply
}

// answer replies to a token or a query.
func (c *hubConnection) answer(encoded []byte) (stayOpen bool) {
	var request amqp.Message
	if request.UnmarshalBinary(encoded) != nil || request.Properties == nil || request.Properties.ReplyTo == nil {
		return false
	}
	status, value := c.query(request.ApplicationProperties)
	for _, link := range c.links {
		if link.target == *request.Properties.ReplyTo {
			c.deliver(link, &amqp.Message{
				Properties: &amqp.MessageProperties{CorrelationID: request.Properties.MessageID}, Value: value,
				ApplicationProperties: map[string]any{"status-code": int32(status), "status-description": http.StatusText(status)},
			})
		}
	}
	return true
}

func (c *hubConnection) query(request map[string]any) (status int, value any) {
	name, _ := request["name"].(string)
	isToken := request["operation"] == "put-token"
	if audience, err := url.Parse(name); isToken && err == nil {
		name, _, _ = strings.Cut(strings.TrimPrefix(audience.Path, "/"), "/")
	}
	hub, found := c.namespace.find(name)
	switch id, ofPartition := request["partition"].(string); {
	case !found:
		return http.StatusNotFound, nil
	case isToken:
		c.claims[name] = true
		return http.StatusAccepted, nil
	case c.namespace.currentFaults().Denied:
		return http.StatusUnauthorized, nil
	case ofPartition:
		partition, _ := strconv.Atoi(id)
		last := len(c.namespace.partition(name, partition)) - 1
		return http.StatusOK, map[string]any{
			"name": name, "partition": id, "begin_sequence_number": int64(0), "last_enqueued_sequence_number": int64(last),
			"last_enqueued_offset": strconv.Itoa(last), "last_enqueued_time_utc": time.Now(), "is_partition_empty": last < 0,
		}
	}
	ids := make([]string, hub.Partitions)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return http.StatusOK, map[string]any{"name": name, "created_at": time.Now(), "partition_ids": ids, "georeplication_factor": int32(1)}
}

// feed sends a consumer its partition, as far as its credit goes.
func (c *hubConnection) feed(link *hubLink, next int) {
	for !link.detached.Load() {
		if messages := c.namespace.partition(link.hub, link.partition); next < len(messages) && int64(link.sent) < link.credit.Load() {
			c.deliver(link, messages[next])
			next++
		} else {
			time.Sleep(5 * time.Millisecond)
		}
	}
}

func (c *hubConnection) deliver(link *hubLink, message *amqp.Message) {
	const partBytes = amqpFrameBytes - 256
	encoded, _ := message.MarshalBinary()
	for len(encoded) > 0 {
		part, more := encoded, amqpFalse
		if len(encoded) > partBytes {
			part, more = encoded[:partBytes], amqpTrue
		}
		encoded = encoded[len(part):]
		tag := amqpValue{0xa0, 1, 0}
		c.frame(0, link.channel, amqpList(amqpTransfer, amqpUint(link.handle), amqpUint(link.sent), tag, amqpUint(0), amqpTrue, more), part)
	}
	link.sent++
}
