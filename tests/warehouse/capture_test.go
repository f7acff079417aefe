package warehouse

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob"
	"github.com/twmb/avro"
	"github.com/twmb/avro/ocf"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/stream/eventhubs"
	"github.com/rowferry/rowferry/infra/stream/hubcapture"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// captureSchema is the one that Microsoft documents.
const captureSchema = `{"type":"record","name":"EventData","namespace":"Microsoft.ServiceBus.Messaging","fields":[
	{"name":"SequenceNumber","type":"long"},{"name":"Offset","type":"string"},{"name":"EnqueuedTimeUtc","type":"string"},
	{"name":"SystemProperties","type":{"type":"map","values":["long","double","string","bytes"]}},
	{"name":"Properties","type":{"type":"map","values":["long","double","string","bytes","null"]}},
	{"name":"Body","type":["null","bytes"]}]}`

const partitions = 3

// capture stands in for Event Hubs Capture.
type capture struct {
	t       *testing.T
	hubs    *testbed.EventHubs
	hub     string
	written [partitions]int
	clock   time.Time
	put     func(name string, content []byte)
}

func onEventHubs(p *harness.Pipeline, stream string, names ...string) *testbed.EventHubs {
	hubs := testbed.NewEventHubs(p.T)
	for _, name := range names {
		hubs.SetHub(testbed.Hub{Name: name, Partitions: partitions, MaxBytes: 64 << 10})
	}
	p.Export(azureconfig.EventHubsVariable+"="+hubs.ConnectionString(), "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_TENANT_ID=").Set("STREAM=eventhubs://shop/" + stream)
	return hubs
}

func captureToFolder(t *testing.T, p *harness.Pipeline) *capture {
	dir := t.TempDir()
	p.Set("WAREHOUSE_CAPTURE_FILES=file://" + dir)
	return &capture{t: t, hubs: onEventHubs(p, "all", "all"), hub: "all", clock: time.Now(), put: inFolder(t, dir)}
}

func inFolder(t *testing.T, dir string) func(name string, content []byte) {
	return func(name string, content []byte) {
		path := filepath.Join(dir, name)
		testbed.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testbed.Must(t, os.WriteFile(path+".part", content, 0o600))
		testbed.Must(t, os.Rename(path+".part", path))
	}
}

// close writes a file for each of these partitions, an empty one too, with a later time than the last.
func (c *capture) close(later time.Duration, chosen ...int) {
	c.clock = c.clock.Add(later)
	for _, partition := range chosen {
		var file bytes.Buffer
		encoder, err := ocf.NewWriter(&file, avro.MustParse(captureSchema))
		testbed.Must(c.t, err)
		sequence := 0
		for _, event := range c.hubs.Accepted(c.hub) {
			if event.Partition != partition {
				continue
			}
			if sequence++; sequence <= c.written[partition] {
				continue
			}
			properties := map[string]any{}
			for name, value := range event.Properties {
				properties[name] = value
			}
			testbed.Must(c.t, encoder.Encode(map[string]any{
				"SequenceNumber": int64(sequence - 1), "Offset": strconv.Itoa(sequence), "EnqueuedTimeUtc": c.clock.Format("1/2/2006 3:04:05 PM"),
				"SystemProperties": map[string]any{"x-opt-enqueued-time": c.clock.UnixMilli()}, "Properties": properties, "Body": event.Body,
			}))
		}
		testbed.Must(c.t, encoder.Close())
		c.written[partition] = sequence
		c.put(fmt.Sprintf("shop/%s/%d/%s.avro", c.hub, partition, c.clock.UTC().Format("2006/01/02/15/04/05")), file.Bytes())
	}
}

func TestCaptureFeed(t *testing.T) {
	t.Parallel()
	conformance.RunFeed(t, func(t *testing.T) conformance.FeedHarness {
		dir := t.TempDir()
		c := &capture{t: t, hubs: testbed.NewEventHubs(t, testbed.Hub{Name: "all", Partitions: partitions}), hub: "all", clock: time.Now(), put: inFolder(t, dir)}
		stream, err := eventhubs.New(azureconfig.Config{EventHubs: c.hubs.ConnectionString()}, "shop", "all")
		testbed.Must(t, err)
		return conformance.FeedHarness{
			Stream: stream, Reader: hubcapture.Reader{Files: hubcapture.Folder(dir)},
			Deliver: func() { c.close(time.Minute, 0, 1, 2) },
			Lose: func(map[string]string) {
				testbed.Must(t, os.Remove(filepath.Join(dir, "shop/all/1", c.clock.UTC().Format("2006/01/02/15/04/05.avro"))))
			},
		}
	})
}

func TestASweepWaitsForEveryPartitionsFiles(t *testing.T) {
	t.Parallel()
	m, storage := onPostgres(t), testbed.NewAzureStorage(t)
	blobs, err := azblob.NewClientFromConnectionString(storage.ConnectionString, nil)
	testbed.Must(t, err)
	_, err = blobs.CreateContainer(t.Context(), "files", nil)
	testbed.Must(t, err)
	p, db := harness.OnPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, repeat('x', CASE g WHEN 9 THEN 70000 END) FROM generate_series(1, 30) g",
		"SKIPPED_OPERATIONS=d", "WAREHOUSE="+m.url)
	c := captureToFolder(t, p)
	p.Export(azureconfig.StorageVariable+"="+storage.ConnectionString).
		Set("WAREHOUSE_CAPTURE_FILES=azblob://"+testbed.AzureAccount+"/files/capture", "OVERFLOW=azblob://"+testbed.AzureAccount+"/files/large").Must("setup")
	c.put = func(name string, content []byte) {
		_, err := blobs.UploadBuffer(t.Context(), "files", "capture/"+name, content, nil)
		testbed.Must(t, err)
	}
	p.Drain()
	c.close(0, 0, 1, 2)
	p.Must("apply", "--once")

	db.Exec(t, "DELETE FROM t WHERE id = 1")
	p.Must("snapshot", "public.t", "--wait")
	c.close(time.Hour, 0, 1)
	expectWarning(t, p.Must("apply", "--once"), "may not have delivered")
	m.expect("SELECT count(*) FROM t", "30")
	c.close(0, 2)
	p.Must("apply", "--once")
	m.expect("SELECT count(*), max(length(v)) FROM t", "29 70000")

	db.Exec(t, "UPDATE t SET v = 'new'")
	p.Drain()
	c.written[1]++
	c.close(time.Minute, 1)
	p.Fails(1, "apply", "shop/all/1", "may be missing")
	p.Must("apply", "--once", "--accept-gap")
	c.written[2] = 0 // as in a hub that was made anew
	c.close(time.Minute, 2)
	p.Fails(1, "apply", "shop/all/2", "may be missing")
	if o := p.Must("apply", "--once", "--accept-gap"); o.Events == 0 {
		t.Error("the new hub's events were passed over")
	}
	c.put("shop/all/0/2999/01/01/00/00/00.avro", []byte("private"))
	p.Fails(1, "apply --once", "no whole Avro file")
}
