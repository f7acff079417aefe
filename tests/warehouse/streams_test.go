package warehouse

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"cloud.google.com/go/pubsub/v2"
	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/kinesis"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/harness"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

const manyRows = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, 'a' FROM generate_series(1, 60) g"

func onKafka(t *testing.T, p *harness.Pipeline) (brokers []string) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(2))
	testbed.Must(t, err)
	t.Cleanup(cluster.Close)
	p.Set("STREAM=kafka://" + strings.Join(cluster.ListenAddrs(), ",") + "?create_topics=true&partitions=4")
	return cluster.ListenAddrs()
}

// expectResumed shows that a run reads only what is new.
func expectResumed(p *harness.Pipeline, db *testbed.Database) {
	p.T.Helper()
	db.Exec(p.T, "UPDATE t SET v = v || 'b' WHERE id BETWEEN 1 AND 7")
	if o := step(p); o.Events != 7 {
		p.T.Fatalf("apply read %d events, want 7", o.Events)
	}
	expectEqual(p)
}

func TestKafkaResumesAndNoticesExpiry(t *testing.T) {
	t.Parallel()
	p, db := harness.OnPostgres(t, manyRows, "WAREHOUSE="+onPostgres(t).url)
	client, err := kgo.NewClient(kgo.SeedBrokers(onKafka(t, p)...))
	testbed.Must(t, err)
	defer client.Close()
	p.Must("setup")
	step(p)
	expectResumed(p, db)

	db.Exec(t, "DELETE FROM t")
	p.Drain()
	var ends kadm.Offsets
	ends.AddOffset(p.Name+".public.t", 2, -1, -1)
	_, err = kadm.NewClient(client).DeleteRecords(t.Context(), ends)
	testbed.Must(t, err)
	p.Fails(1, "apply", "public.t/2", "may be missing")
	p.Must("apply", "--once", "--accept-gap")
	p.Must("snapshot", "public.t", "--wait")
	step(p)
	expectEqual(p)
}

func TestEventHubsAreReadByTopic(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := harness.OnPostgres(t, manyRows+"; CREATE TABLE u AS TABLE t; ALTER TABLE u ADD PRIMARY KEY (id)", "WAREHOUSE="+m.url)
	onEventHubs(p, "{topic}", p.Name+".public.t", p.Name+".public.u")
	p.Must("setup")
	step(p)
	expectResumed(p, db)
	m.query("UPDATE _rowferry.cursors SET cursor = '9999' WHERE shard LIKE '%.u/1'")
	p.Fails(1, "apply", "public.u/1", "may be missing")
}

func TestKinesisIsFollowedThroughAReshard(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := harness.OnPostgres(t, manyRows, "WAREHOUSE="+m.url, "OVERFLOW=s3://large/p")
	p.OnAWS(testbed.AWSOptions{Kinesalite: true}).AWS.S3.CreateBucket("large")
	p.Must("setup")
	step(p)
	db.Exec(t, "UPDATE t SET v = 'parent'; INSERT INTO t VALUES (0, repeat('x', 1100000))")
	p.Drain()
	client := kinesis.NewFromConfig(p.AWS.Config())
	_, err := client.SplitShard(t.Context(), &kinesis.SplitShardInput{
		StreamName: &p.Name, ShardToSplit: aws.String("shardId-000000000000"), NewStartingHashKey: aws.String("8" + strings.Repeat("0", 37)),
	})
	testbed.Must(t, err)
	conformance.AwaitReshard(t, client, p.Name)
	db.Exec(t, "UPDATE t SET id = id + 100 WHERE id > 30")
	step(p)
	m.expect("SELECT count(*), count(*) FILTER (WHERE cursor = 'end') FROM _rowferry.cursors WHERE shard LIKE '%/shardId-%'", "4 1")
	expectResumed(p, db)

	m.query(fmt.Sprintf("UPDATE _rowferry.cursors SET cursor = split_part(cursor, ' ', 1) || ' %d' WHERE shard LIKE '%%001'", time.Now().Add(-25*time.Hour).UnixMilli()))
	p.Fails(1, "apply", "shardId-000000000001", "may be missing")
	p.Must("apply", "--once", "--accept-gap")
	p.Must("apply", "--once")
}

func TestPubSubKeepsWhatIsNotAppliedYet(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	google, err := testbed.StartGoogle(t.Context())
	testbed.Must(t, err)
	t.Cleanup(google.Stop)
	var host string
	for _, variable := range google.Variables {
		if value, ok := strings.CutPrefix(variable, "PUBSUB_EMULATOR_HOST="); ok {
			host = value
		}
	}
	connection, err := grpc.NewClient(host, grpc.WithTransportCredentials(insecure.NewCredentials()))
	testbed.Must(t, err)
	client, err := pubsub.NewClient(t.Context(), testbed.GoogleProject, option.WithGRPCConn(connection), option.WithoutAuthentication())
	testbed.Must(t, err)
	defer client.Close()
	topic := "topic-" + rand.Text()
	_, err = client.TopicAdminClient.CreateTopic(t.Context(), &pubsubpb.Topic{Name: "projects/" + testbed.GoogleProject + "/topics/" + topic})
	testbed.Must(t, err)

	p, db := harness.OnPostgres(t, manyRows, "WAREHOUSE="+m.url, "STREAM=pubsub://"+testbed.GoogleProject+"/"+topic)
	p.Export(google.Variables...).Must("setup")
	const subscription = "SELECT split_part(cursor, ' ', 1) FROM _rowferry.cursors WHERE shard LIKE 'projects/%'"
	first := p.Start("apply")
	harness.Eventually(t, "apply has subscribed", func() bool {
		return m.query("SELECT to_regclass('_rowferry.parked')") != "-" && m.query(subscription) != ""
	})
	p.Drain()
	testbed.Must(t, first.Process.Kill())
	first.Finish()
	db.Exec(t, "UPDATE t SET v = 'b'; DELETE FROM t WHERE id = 1")
	step(p)
	expectEqual(p)

	testbed.Must(t, client.SubscriptionAdminClient.DeleteSubscription(t.Context(), &pubsubpb.DeleteSubscriptionRequest{Subscription: m.query(subscription)}))
	p.Fails(1, "apply", "may be missing")
}

func TestAggregatesAreApplied(t *testing.T) {
	t.Parallel()
	m := onPostgres(t)
	p, db := harness.OnPostgres(t, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)", "WAREHOUSE="+m.url)
	p.OnAWS(testbed.AWSOptions{}).Ready()
	// It changes what consumers must read, and nothing that they hold.
	p.Set("KINESIS_AGGREGATION=true").Fails(2, "poll", "KINESIS_AGGREGATION")
	p.Must("setup")
	db.Exec(t, "DO $$ BEGIN FOR i IN 1..300 LOOP UPDATE t SET n = i; END LOOP; END $$; DELETE FROM t WHERE id = 2")
	if events, records := p.Drain().Events, len(p.Records()); events > 602 || records > 100 {
		t.Errorf("%d events took %d records", events, records)
	}
	step(p)
	m.expect("SELECT id, n FROM t", "1 300")
	if updates := strings.Count(p.Must("tail").Stdout, `"op":"u"`); updates != 600 {
		t.Errorf("tail shows %d of 600 updates", updates)
	}
}
