package main

import (
	"context"
	"errors"
	"time"

	pubsubapi "cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/aws/aws-sdk-go-v2/aws"
	kinesisapi "github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/aws/aws-sdk-go-v2/service/kinesis/types"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/stream/eventhubs"
	"github.com/rowferry/rowferry/infra/stream/kafka"
	"github.com/rowferry/rowferry/infra/stream/kinesis"
	"github.com/rowferry/rowferry/infra/stream/pubsub"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const streamName = "bench"

func startKinesis(ctx context.Context) (slowService, error) {
	cloud, err := testbed.StartAWS(ctx, testbed.AWSOptions{})
	if err != nil {
		return slowService{}, err
	}
	cloud.Kinesis.SetFaults(testbed.KinesisFaults{Latency: callLatency * 4 / 3}) // A call waits from half of this to all of it.
	client := kinesisapi.NewFromConfig(cloud.Config())
	return slowService{kinesis.New(cloud.Config(), streamName), func(ctx context.Context, messages []*poller.Message) error {
		request := &kinesisapi.PutRecordsInput{StreamName: aws.String(streamName)}
		for _, m := range messages {
			request.Records = append(request.Records, types.PutRecordsRequestEntry{Data: m.Value, PartitionKey: aws.String(string(m.Key))})
		}
		_, err := client.PutRecords(ctx, request)
		return err
	}, cloud.Stop}, cloud.Kinesis.CreateStream(ctx, testbed.KinesisStream{Name: streamName, Shards: 500, Unlimited: true})
}

func startEventHubs(ctx context.Context) (slowService, error) {
	namespace, err := testbed.StartEventHubs(testbed.Hub{Name: streamName, Partitions: bareCalls})
	if err != nil {
		return slowService{}, err
	}
	namespace.SetFaults(testbed.EventHubsFaults{Latency: callLatency, Discard: true})
	client, clientErr := azeventhubs.NewProducerClientFromConnectionString(namespace.ConnectionString(), streamName, nil)
	stream, err := eventhubs.New(azureconfig.Config{EventHubs: namespace.ConnectionString()}, "bench-namespace", streamName)
	return slowService{stream, func(ctx context.Context, messages []*poller.Message) error {
		batch, err := client.NewEventDataBatch(ctx, nil)
		for i := 0; i < len(messages) && err == nil; i++ {
			event := &azeventhubs.EventData{Body: messages[i].Value, Properties: map[string]any{}}
			for name, value := range attributesOf(messages[i]) {
				event.Properties[name] = value
			}
			err = batch.AddEventData(event, nil)
		}
		if err != nil {
			return err
		}
		return client.SendEventDataBatch(ctx, batch, nil)
	}, func() { _ = client.Close(ctx); namespace.Stop() }}, errors.Join(clientErr, err)
}

func startPubSub(ctx context.Context) (slowService, error) {
	address, stop, err := (&pubSub{unlimited: true}).start(ctx)
	if err != nil {
		return slowService{}, err
	}
	options := []option.ClientOption{
		option.WithEndpoint(address), option.WithoutAuthentication(), option.WithGRPCDialOption(grpc.WithTransportCredentials(insecure.NewCredentials())),
	}
	client, clientErr := pubsubapi.NewClient(ctx, testbed.GoogleProject, options...)
	stream, err := pubsub.New(ctx, testbed.GoogleProject+"/"+streamName, options...)
	return slowService{stream, func(ctx context.Context, messages []*poller.Message) error {
		request := &pubsubpb.PublishRequest{Topic: streamName}
		for _, m := range messages {
			request.Messages = append(request.Messages, &pubsubpb.PubsubMessage{Data: m.Value, Attributes: attributesOf(m)})
		}
		_, err := client.TopicAdminClient.Publish(ctx, request)
		return err
	}, func() { _ = client.Close(); stop() }}, errors.Join(clientErr, err)
}

func startKafka(context.Context) (slowService, error) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(3), kfake.SeedTopics(bareCalls, streamName), kfake.SleepOutOfOrder())
	if err != nil {
		return slowService{}, err
	}
	cluster.ControlKey(int16(kmsg.Produce), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.SleepControl(func() { time.Sleep(callLatency) })
		return nil, nil, false
	})
	client, clientErr := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.DisableClientMetrics())
	address, addressErr := kafka.ParseAddress(cluster.ListenAddrs()[0] + "/" + streamName)
	stream, err := kafka.New(address, nil)
	return slowService{stream, func(ctx context.Context, messages []*poller.Message) error {
		records := make([]*kgo.Record, len(messages))
		for i, m := range messages {
			records[i] = &kgo.Record{Topic: streamName, Key: m.Key, Value: m.Value}
			for name, value := range attributesOf(m) {
				records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			}
		}
		return client.ProduceSync(ctx, records...).FirstErr()
	}, func() { client.Close(); cluster.Close() }}, errors.Join(clientErr, addressErr, err)
}
