package harness

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/rowferry/rowferry/events"
	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/store/aztable"
	"github.com/rowferry/rowferry/poller/pipeline"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

// Azure is a pipeline's function app, and its services.
type Azure struct {
	*testbed.AzureHost
	EventHubs *testbed.EventHubs
	Storage   *testbed.AzureStorage

	p *Pipeline
}

// OnAzure moves the stream to an event hub that is named like the pipeline, the state to
// Azure Table, and the snapshot workers to the chunk function. It deploys the app.
func (p *Pipeline) OnAzure() *Azure {
	p.T.Helper()
	a := &Azure{
		p: p, Storage: testbed.NewAzureStorage(p.T),
		EventHubs: testbed.NewEventHubs(p.T, testbed.Hub{Name: p.Name, Partitions: 4}).WithUnits(20), AzureHost: testbed.NewAzureHost(p.T),
	}
	var err error
	p.Store, err = aztable.New(azureconfig.Config{Storage: a.Storage.ConnectionString}, testbed.AzureAccount, a.Storage.Table)
	testbed.Must(p.T, err)
	p.ReadWith(func() (records []events.Record) {
		for _, event := range a.EventHubs.Accepted(p.Name) {
			records = append(records, event.Record())
		}
		return records
	})
	p.Export(
		azureconfig.EventHubsVariable+"="+a.EventHubs.ConnectionString(),
		azureconfig.StorageVariable+"="+a.Storage.ConnectionString,
		azureconfig.FunctionKeyVariable+"="+testbed.AzureFunctionKey,
		// These leave the binary no identity to find.
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_TENANT_ID=",
	).Set("STREAM=eventhubs://shop/"+p.Name, "STATE=aztable://"+testbed.AzureAccount+"/"+a.Storage.Table, "CHUNK_FUNCTION="+a.URL+"/api/chunk")
	a.Deploy()
	return a
}

// Deploy gives the app the pipeline's settings as they are now.
func (a *Azure) Deploy() { a.Configure(a.p.Variables()) }

// Poll fires the timer once.
func (a *Azure) Poll() (result pipeline.Result, err error) {
	logs, err := a.Tick(a.p.T.Context(), "poll")
	if err == nil {
		err = json.Unmarshal([]byte(strings.Join(logs, "")), &result)
	}
	return result, err
}

// Drain polls until the pipeline has caught up. Every poll must succeed.
func (a *Azure) Drain() {
	a.p.T.Helper()
	Eventually(a.p.T, "the pipeline catches up", func() bool {
		result, err := a.Poll()
		testbed.Must(a.p.T, err)
		return result.CaughtUp
	})
}

// Post calls an HTTP function.
func (a *Azure) Post(route, key, body string) (status int, answer string) {
	t := a.p.T
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, a.URL+"/api/"+route, strings.NewReader(body))
	testbed.Must(t, err)
	request.Header.Set("X-Functions-Key", key)
	response, err := http.DefaultClient.Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.StatusCode, string(text)
}

// Expect calls an HTTP function with its key. The answer must have this status, and say each of phrases.
func (a *Azure) Expect(want int, route, body string, phrases ...string) {
	a.p.T.Helper()
	status, answer := a.Post(route, testbed.AzureFunctionKey, body)
	for _, phrase := range append(phrases, "") {
		if status != want || !strings.Contains(answer, phrase) {
			a.p.T.Fatalf("%s answered %.100q with %d %s, want %d and %q", route, body, status, answer, want, phrase)
		}
	}
}
