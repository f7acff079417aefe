package conformance_test

import (
	"errors"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	dynamodbapi "github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/rowferry/rowferry/infra/blob/s3blob"
	"github.com/rowferry/rowferry/infra/secret/awssecret"
	"github.com/rowferry/rowferry/infra/store/dynamodb"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/tests/conformance"
	"github.com/rowferry/rowferry/tests/internal/testbed"
)

func TestDynamoDB(t *testing.T) {
	t.Parallel()
	conformance.RunStore(t, func(t *testing.T) conformance.StoreHarness {
		cloud := newDynamoDB(t)
		return conformance.StoreHarness{
			Open:        func() poller.Store { return dynamodb.New(cloud.Config(), "state") },
			LoseReplies: func(count int) { loseReplies(cloud, count) },
		}
	})
}

func newDynamoDB(t *testing.T) *testbed.AWS {
	t.Helper()
	cloud := testbed.NewAWS(t, testbed.AWSOptions{})
	testbed.Must(t, cloud.DynamoDB.CreateTable(t.Context(), "state"))
	return cloud
}

func loseReplies(cloud *testbed.AWS, count int) {
	cloud.DynamoDB.SetFaults(testbed.DynamoDBFaults{LoseReply: func() bool { count--; return count >= 0 }})
}

func TestDynamoDBRetryDoesNotConflictWithItsOwnWrite(t *testing.T) {
	t.Parallel()
	cloud := newDynamoDB(t)
	store, version := dynamodb.New(cloud.Config(), "state"), ""
	for range 2 {
		loseReplies(cloud, 1)
		var err error
		version, err = store.Put(t.Context(), "k", []byte("1"), version)
		testbed.Must(t, err)
	}
	if requests := cloud.DynamoDB.Requests("PutItem"); requests < 4 {
		t.Errorf("two writes with lost replies took %d requests", requests)
	}
}

func TestDynamoDBFailuresNameTheirFix(t *testing.T) {
	t.Parallel()
	cloud := newDynamoDB(t)
	get := func(table string) error {
		_, err := dynamodb.New(cloud.Config(), table).Get(t.Context(), "k")
		if errors.Is(err, poller.ErrNotFound) {
			t.Errorf("a failure passes for an absent item: %v", err)
		}
		return err
	}
	expectError(t, get("missing"), `"missing" in us-east-1 does not exist`)

	client := dynamodbapi.NewFromConfig(cloud.Config())
	_, err := client.PutItem(t.Context(), &dynamodbapi.PutItemInput{
		TableName: aws.String("state"), Item: map[string]types.AttributeValue{"pk": &types.AttributeValueMemberS{Value: "k"}},
	})
	testbed.Must(t, err)
	expectError(t, get("state"), "not written by rowferry")

	for code, words := range map[string]string{"AccessDeniedException": "allow dynamodb:GetItem", "ValidationException": `partition key "pk"`} {
		cloud.DynamoDB.SetFaults(testbed.DynamoDBFaults{Error: func(string) string { return code }})
		expectError(t, get("state"), `"state"`, words)
	}
	cloud.DynamoDB.SetFaults(testbed.DynamoDBFaults{Down: true})
	expectError(t, get("state"), `cannot reach the DynamoDB table "state"`)
}

func TestSecretIsFoundByNameOrInItsARNsRegion(t *testing.T) {
	t.Parallel()
	cloud := testbed.NewAWS(t, testbed.AWSOptions{})
	for _, id := range []string{"prod/db", "arn:aws:secretsmanager:eu-west-1:123456789012:secret:rds!db-1-AbCdEf"} {
		cloud.Secrets.Set(id, "the value of "+id)
		if got, err := awssecret.Fetch(t.Context(), cloud.Config(), id); err != nil || got != "the value of "+id {
			t.Errorf("%s is %q (%v)", id, got, err)
		}
	}
	_, err := awssecret.Fetch(t.Context(), cloud.Config(), "missing")
	expectError(t, err, `secret "missing" in us-east-1 does not exist`)
	cloud.Secrets.Set("blank", "")
	_, err = awssecret.Fetch(t.Context(), cloud.Config(), "blank")
	expectError(t, err, "is empty")
}

func TestS3OverflowStoresTheBodyAtItsURL(t *testing.T) {
	t.Parallel()
	cloud := testbed.NewAWS(t, testbed.AWSOptions{})
	cloud.S3.CreateBucket("large")
	for prefix, want := range map[string]string{"": "s3://large/shop/ab.json", "/cdc/big/": "s3://large/cdc/big/shop/ab.json"} {
		url, err := s3blob.New(cloud.Config(), "large", prefix).Put(t.Context(), "shop/ab.json", []byte(`{"n":1}`))
		if err != nil || url != want || string(cloud.S3.Object(url)) != `{"n":1}` {
			t.Errorf("got %s (%v) with %q, want %s", url, err, cloud.S3.Object(url), want)
		}
	}
	_, err := s3blob.New(cloud.Config(), "missing", "").Put(t.Context(), "a.json", []byte("1"))
	expectError(t, err, `bucket "missing" does not exist`, "s3:PutObject")
}
