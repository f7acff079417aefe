package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const (
	limitedName = "limited"
	// A shard or a unit admits unitBytes a second, of which a record takes at least recordBytes.
	unitBytes, recordBytes = 1e6, 1e3
)

// limitedStream is a stand-in that enforces a rate.
type limitedStream struct {
	variables []string
	// admits is the bytes that it takes in the first so many seconds.
	admits  func(seconds float64) float64
	traffic func() traffic
	stop    func()
	// begin, unless it is nil, is called before the first poll with all of the pipeline's variables, and may add some.
	begin func(ctx context.Context, variables []string) ([]string, error)
}

// traffic is the records that a stream was sent, accepted or not, and what an event takes of its rate.
type traffic struct {
	records    int
	eventBytes float64
}

type startStream func(ctx context.Context, b *bench, events int) (limitedStream, error)

func steadily(rate float64) func(float64) float64 {
	return func(seconds float64) float64 { return rate * seconds }
}

// kinesisOptions are a stream's shards, and those that it has after reshardTime unless that is zero.
type kinesisOptions struct {
	shards, later        int
	aggregate, functions bool
}

const reshardTime = 40 * time.Second

func (o kinesisOptions) start(ctx context.Context, b *bench, events int) (limitedStream, error) {
	cloud, err := testbed.StartAWS(ctx, testbed.AWSOptions{})
	if err != nil {
		return limitedStream{}, err
	}
	faults := testbed.KinesisFaults{BySecond: true, Latency: callLatency}
	cloud.Kinesis.SetFaults(faults)
	s := limitedStream{
		variables: append(cloud.Variables(), "ROWFERRY_STREAM=kinesis://"+limitedName, fmt.Sprint("ROWFERRY_KINESIS_AGGREGATION=", o.aggregate)),
		admits:    steadily(float64(o.shards) * unitBytes), stop: cloud.Stop,
		traffic: func() traffic {
			bytes, accepted := 0.0, cloud.Kinesis.Accepted(limitedName)
			for _, record := range accepted {
				bytes += max(recordBytes, float64(len(record.Data)+len(record.PartitionKey)))
			}
			return traffic{cloud.Kinesis.Sent(limitedName), bytes / float64(max(len(accepted), events))}
		},
	}
	if o.later > 0 {
		faults.Shards = o.later
		s.begin = func(context.Context, []string) ([]string, error) {
			time.AfterFunc(reshardTime, func() { cloud.Kinesis.SetFaults(faults) })
			return nil, nil
		}
		s.admits = func(seconds float64) float64 {
			return unitBytes * (float64(o.shards)*seconds + float64(o.later-o.shards)*max(0, seconds-reshardTime.Seconds()))
		}
	}
	if o.functions {
		s.variables, err = append(s.variables, "ROWFERRY_STATE=dynamodb://"+limitedName), cloud.DynamoDB.CreateTable(ctx, limitedName)
		fleet := &lambdaFleet{bootstrap: filepath.Join(b.Dir, "bootstrap")}
		err = errors.Join(err, testbed.Build(ctx, "./functions/aws", fleet.bootstrap))
		s.begin, s.stop = fleet.start, func() { fleet.stop(); cloud.Stop() }
	}
	return s, errors.Join(err, cloud.Kinesis.CreateStream(ctx, testbed.KinesisStream{Name: limitedName, Shards: o.shards}))
}

// lambdaFleet is the chunk function behind Lambda's Invoke, with an emulator for each worker.
type lambdaFleet struct {
	bootstrap string
	stops     []func()
}

func (f *lambdaFleet) start(ctx context.Context, variables []string) ([]string, error) {
	idle := make(chan *testbed.Lambda, 4)
	for range cap(idle) {
		function, err := testbed.StartLambda(ctx, testbed.LambdaOptions{Bootstrap: f.bootstrap, Handler: "chunk", Variables: variables})
		if err != nil {
			return nil, err
		}
		idle <- function
		f.stops = append(f.stops, function.Stop)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		function := <-idle
		defer func() { idle <- function }()
		task, _ := io.ReadAll(r.Body)
		answer, err := function.Invoke(ctx, string(task))
		if err != nil {
			w.Header().Set("X-Amz-Function-Error", "Unhandled")
		}
		_, _ = w.Write(answer)
	}))
	f.stops = append(f.stops, server.Close)
	return []string{"ROWFERRY_CHUNK_FUNCTION=chunk", "AWS_ENDPOINT_URL_LAMBDA=" + server.URL}, nil
}

func (f *lambdaFleet) stop() {
	var stopping sync.WaitGroup
	for _, stop := range f.stops {
		stopping.Go(stop)
	}
	stopping.Wait()
}

// oneUnit is for events below recordBytes.
func oneUnit(context.Context, *bench, int) (limitedStream, error) {
	namespace, err := testbed.StartEventHubs(testbed.Hub{Name: limitedName, Partitions: 4})
	if err != nil {
		return limitedStream{}, err
	}
	namespace.SetFaults(testbed.EventHubsFaults{Latency: callLatency})
	return limitedStream{
		variables: []string{azureconfig.EventHubsVariable + "=" + namespace.ConnectionString(), "ROWFERRY_STREAM=eventhubs://bench-namespace/" + limitedName},
		admits:    steadily(unitBytes), traffic: func() traffic { return traffic{namespace.Sent(), recordBytes} }, stop: namespace.Stop,
	}, nil
}

func limitedPubSub(keys, perMinute int) startStream {
	return func(ctx context.Context, _ *bench, _ int) (limitedStream, error) {
		service := &pubSub{perMinute: perMinute}
		address, stop, err := service.start(ctx)
		return limitedStream{
			variables: []string{"PUBSUB_EMULATOR_HOST=" + address, fmt.Sprintf("ROWFERRY_STREAM=pubsub://%s/%s?ordering_keys=%d", testbed.GoogleProject, limitedName, keys)},
			admits:    steadily(min(float64(keys)*unitBytes, float64(perMinute)/60)), traffic: service.traffic, stop: stop,
		}, err
	}
}

func limitedKafka(rate float64) startStream {
	return func(context.Context, *bench, int) (limitedStream, error) {
		quota := &kafkaQuota{rate: rate}
		cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(4, limitedName), kfake.ListenFn(quota.listen))
		if err != nil {
			return limitedStream{}, err
		}
		return limitedStream{
			variables: []string{"ROWFERRY_STREAM=kafka://" + cluster.ListenAddrs()[0] + "/" + limitedName},
			admits:    steadily(rate), traffic: quota.traffic, stop: cluster.Close,
		}, nil
	}
}
