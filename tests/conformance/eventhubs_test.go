package conformance_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/stream/eventhubs"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/feed"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestEventHubs(t *testing.T) {
	t.Parallel()
	conformance.RunStream(t, func(t *testing.T) conformance.StreamHarness {
		namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 4}).WithUnits(40)
		return conformance.WithAtomicBatches(conformance.StreamHarness{
			Stream: openHub(t, namespace, "changes"),
			Arrived: func() (records []events.Record) {
				for _, event := range namespace.Accepted("changes") {
					records = append(records, event.Record())
				}
				return records
			},
			Inject: func(faults conformance.StreamFaults) {
				namespace.SetFaults(testbed.EventHubsFaults{Down: faults.Down, Throttle: faults.Throttle, LoseReply: faults.LoseReply})
			},
		})
	})
}

func TestEventHubsFeed(t *testing.T) {
	t.Parallel()
	conformance.RunFeed(t, func(t *testing.T) conformance.FeedHarness {
		stream := openHub(t, testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 3}), "changes")
		// The stand-in forgets nothing, so the cursor becomes one of a hub that was since made anew.
		return conformance.FeedHarness{Stream: stream, Reader: stream, Lose: func(cursors map[string]string) { cursors["changes/1"] = "9999" }}
	})
}

func openHub(t *testing.T, namespace *testbed.EventHubs, hub string) *eventhubs.Stream {
	t.Helper()
	stream, err := eventhubs.New(azureconfig.Config{EventHubs: namespace.ConnectionString()}, "shop", hub)
	testbed.Must(t, err)
	t.Cleanup(func() { _ = stream.Close() })
	return stream
}

func publishToHub(t *testing.T, stream poller.Stream, messages ...*poller.Message) {
	t.Helper()
	publisher := poller.NewPublisher(stream, func(context.Context) error { return nil })
	for _, message := range messages {
		testbed.Must(t, publisher.Publish(t.Context(), message))
	}
	testbed.Must(t, publisher.Flush(t.Context()))
	testbed.Must(t, publisher.Stop(t.Context()))
}

func hubRows(topic string, count, keyPadding int) (messages []*poller.Message) {
	for id := range count {
		key := fmt.Appendf(nil, `{"id":"%d%s"}`, id, strings.Repeat("k", keyPadding))
		messages = append(messages, &poller.Message{Topic: topic, Key: key, Value: []byte(`{}`), Op: 'c', Position: []byte("1")})
	}
	return messages
}

func TestEventHubsKeepsARowInOnePartitionAcrossRuns(t *testing.T) {
	t.Parallel()
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "cdc-a", Partitions: 32}, testbed.Hub{Name: "cdc-b", Partitions: 1}).WithUnits(40)
	for range 2 {
		publishToHub(t, openHub(t, namespace, "cdc-{topic}"), append(hubRows("a", 1000, 0), hubRows("b", 3, 0)...)...)
	}
	homes, used := map[string]int{}, map[int]bool{}
	for _, event := range namespace.Accepted("cdc-a") {
		key := event.Properties["rowferry_key"]
		if home, seen := homes[key]; seen && home != event.Partition {
			t.Fatalf("%s went to the partitions %d and %d", key, home, event.Partition)
		}
		homes[key], used[event.Partition] = event.Partition, true
	}
	if other := len(namespace.Accepted("cdc-b")); len(homes) != 1000 || len(used) != 32 || other != 6 {
		t.Errorf("%d rows reached %d partitions, and %d events the other hub", len(homes), len(used), other)
	}
}

// The Basic tier has a lower limit, and a batch carries its first event's properties twice.
func TestEventHubsFillsBatchesUpToTheLinksLimit(t *testing.T) {
	t.Parallel()
	const limit = 256 << 10
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "basic", Partitions: 1, MaxBytes: limit}).WithUnits(40)
	stream := openHub(t, namespace, "basic")
	destination, err := stream.Destination(t.Context(), "a")
	if err != nil || destination.MaxMessageBytes != limit || destination.Lanes != 1 {
		t.Fatalf("got %+v (%v)", destination, err)
	}
	for _, keyPadding := range []int{0, 300, 100_000} {
		largest := hubRows("a", 1, keyPadding)[0]
		largest.Headers = []poller.Header{{Name: strings.Repeat("n", 300), Value: strings.Repeat("v", 300)}}
		largest.Value = make([]byte, limit-destination.Size(largest)+len(largest.Value))
		publishToHub(t, stream, append(hubRows("a", 30, keyPadding), largest)...)
	}
	if accepted := len(namespace.Accepted("basic")); accepted != 93 {
		t.Errorf("%d of 93 events arrived", accepted)
	}
}

func TestEventHubsSlowsToItsThroughputUnits(t *testing.T) {
	t.Parallel()
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 4})
	publishToHub(t, openHub(t, namespace, "changes"), hubRows("a", 2000, 0)...)
	if accepted := len(namespace.Accepted("changes")); accepted != 2000 || namespace.Throttled() == 0 {
		t.Errorf("%d of 2000 events arrived, through %d refusals", accepted, namespace.Throttled())
	}
}

func TestEventHubsTailGivesBackWhatWasSent(t *testing.T) {
	t.Parallel()
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 3})
	stream := openHub(t, namespace, "changes")
	if records := tail(t, stream); records != nil {
		t.Fatalf("an empty hub gave %v", records)
	}
	large := `"` + strings.Repeat("x", 200_000) + `"`
	publishToHub(t, stream, &poller.Message{
		Topic: "a", Key: []byte(`{"id":"é"}`), Value: []byte(large), Op: 'u', Position: []byte("7"), Headers: []poller.Header{{Name: "h", Value: "v"}},
	})
	want := map[string]string{"rowferry_topic": "a", "rowferry_key": `{"id":"é"}`, "rowferry_op": "u", "rowferry_position": "7", "h": "v"}
	if got := namespace.Accepted("changes")[0].Properties; !maps.Equal(got, want) {
		t.Errorf("the properties are %v", got)
	}
	if r := tail(t, stream); len(r) != 1 || r[0].Topic != "a" || string(r[0].Key) != `{"id":"é"}` || string(r[0].Value) != large || fmt.Sprint(r[0].Headers) != "map[h:v]" {
		t.Errorf("got %.100q", r)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	seen := 0
	testbed.Must(t, feed.Tail(ctx, stream, true, func(events.Record) error {
		if seen++; seen == 1 {
			go publishToHub(t, stream, hubRows("a", 1500, 0)...)
		} else if seen == 1501 {
			cancel()
		}
		return nil
	}))
	if all := len(tail(t, stream)); seen != 1501 || all != 1501 {
		t.Errorf("following gave %d of 1501 records, and reading %d", seen, all)
	}
}

func TestEventHubsFailuresNameTheirFix(t *testing.T) {
	t.Parallel()
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 2})
	fails := func(err error, words ...string) {
		t.Helper()
		if expectError(t, err, words...); poller.IsTemporary(err) {
			t.Errorf("%v would be tried again", err)
		}
	}
	describe := func(hub, topic string) error {
		_, err := openHub(t, namespace, hub).Destination(t.Context(), topic)
		return err
	}
	fails(describe("missing", "a"), `event hub "missing" in the namespace shop does not exist`)
	fails(describe("{topic}", "shop.public.größe"), "cannot name an event hub")
	fails(describe("{topic}", strings.Repeat("a", 257)), "cannot name an event hub")
	fails(feed.Tail(t.Context(), openHub(t, namespace, "{topic}"), false, nil), "tail reads one")

	stream := openHub(t, namespace, "changes")
	_, err := stream.Destination(t.Context(), "a")
	testbed.Must(t, err)
	namespace.SetFaults(testbed.EventHubsFaults{Denied: true})
	fails(stream.Send(t.Context(), poller.Batch{Destination: "changes", Lane: 1, Messages: hubRows("a", 1, 0)}), `"changes"`, "Azure Event Hubs Data Sender")
	fails(describe("changes", "a"), `"changes"`, "Azure Event Hubs Data Sender")
	fails(feed.Tail(t.Context(), stream, false, nil), `"changes"`, "Azure Event Hubs Data Receiver")
}

// Nothing here connects.
func TestEventHubsRefusesAConnectionStringForAnotherPlace(t *testing.T) {
	t.Parallel()
	const key = ";SharedAccessKeyName=k;SharedAccessKey=hunter2"
	for connectionString, words := range map[string]string{
		"Endpoint=sb://other.invalid/" + key:                      "another namespace",
		"Endpoint=sb://shop.invalid/" + key + ";EntityPath=other": "another event hub",
		"hunter2":                            "is no connection string",
		"@Microsoft.KeyVault(VaultName=any)": "Key Vault Secrets User",
	} {
		_, err := eventhubs.New(azureconfig.Config{EventHubs: connectionString}, "shop", "changes")
		if expectError(t, err, "EVENTHUB_CONNECTION_STRING", words); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v shows the key", err)
		}
	}
}

func TestEventHubsTakesAHubsOwnConnectionString(t *testing.T) {
	t.Parallel()
	namespace := testbed.NewEventHubs(t, testbed.Hub{Name: "changes", Partitions: 2})
	stream, err := eventhubs.New(azureconfig.Config{EventHubs: namespace.ConnectionString() + ";EntityPath=changes"}, "shop", "changes")
	testbed.Must(t, err)
	defer stream.Close()
	if publishToHub(t, stream, hubRows("a", 1, 0)...); len(tail(t, stream)) != 1 {
		t.Error("the event did not arrive")
	}
}
