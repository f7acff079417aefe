// Package dynamodb keeps state in a DynamoDB table whose only key is the string "pk".
package dynamodb

import (
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/rowferry/rowferry/infra/internal/awscall"
	"github.com/rowferry/rowferry/poller"
)

const (
	keyAttribute     = "pk"
	versionAttribute = "version"
	valueAttribute   = "value"

	attemptTimeout = 3 * time.Second
)

type attributes = map[string]types.AttributeValue

// Store is a poller.Store on one table.
type Store struct {
	client   *dynamodb.Client
	table    string
	resource string
}

// New returns the store in an existing table.
func New(cfg aws.Config, table string) *Store {
	return &Store{
		client:   dynamodb.NewFromConfig(awscall.WithTimeout(cfg, attemptTimeout)),
		table:    table,
		resource: fmt.Sprintf("DynamoDB table %q in %s", table, cfg.Region),
	}
}

// Get reads an item, with strong consistency.
func (s *Store) Get(ctx context.Context, key string) (poller.Item, error) {
	reply, err := s.client.GetItem(ctx, &dynamodb.GetItemInput{
		TableName: &s.table, Key: attributes{keyAttribute: text(key)}, ConsistentRead: aws.Bool(true),
	})
	if err != nil {
		return poller.Item{}, s.explain(err, "dynamodb:GetItem")
	}
	if len(reply.Item) == 0 {
		return poller.Item{}, poller.ErrNotFound
	}
	version, _ := reply.Item[versionAttribute].(*types.AttributeValueMemberS)
	value, _ := reply.Item[valueAttribute].(*types.AttributeValueMemberS)
	if version == nil || version.Value == "" || value == nil {
		return poller.Item{}, fmt.Errorf("the item %q of the %s was not written by rowferry; remove it, or use another table or pipeline name", key, s.resource)
	}
	return poller.Item{Value: []byte(value.Value), Version: version.Value}, nil
}

// Put writes an item if it has the given version.
func (s *Store) Put(ctx context.Context, key string, value []byte, version string) (string, error) {
	newVersion := rand.Text()
	input := &dynamodb.PutItemInput{
		TableName: &s.table,
		Item:      attributes{keyAttribute: text(key), versionAttribute: text(newVersion), valueAttribute: text(string(value))},
		// The SDK repeats a write whose reply is lost, and the repeat must not fail against the original.
		ConditionExpression:       aws.String("attribute_not_exists(" + keyAttribute + ") OR #version = :new"),
		ExpressionAttributeNames:  map[string]string{"#version": versionAttribute},
		ExpressionAttributeValues: attributes{":new": text(newVersion)},
	}
	if version != "" {
		input.ConditionExpression = aws.String("#version = :old OR #version = :new")
		input.ExpressionAttributeValues[":old"] = text(version)
	}
	if _, err := s.client.PutItem(ctx, input); err != nil {
		return "", s.explain(err, "dynamodb:PutItem")
	}
	return newVersion, nil
}

// Delete removes an item if it has the given version.
func (s *Store) Delete(ctx context.Context, key, version string) error {
	if version == "" {
		return poller.ErrConflict
	}
	_, err := s.client.DeleteItem(ctx, &dynamodb.DeleteItemInput{
		TableName:                 &s.table,
		Key:                       attributes{keyAttribute: text(key)},
		ConditionExpression:       aws.String("#version = :old"),
		ExpressionAttributeNames:  map[string]string{"#version": versionAttribute},
		ExpressionAttributeValues: attributes{":old": text(version)},
	})
	if err != nil {
		return s.explain(err, "dynamodb:DeleteItem")
	}
	return nil
}

// Close does nothing: the connections belong to the configuration.
func (s *Store) Close() error { return nil }

func (s *Store) explain(err error, action string) error {
	switch awscall.Code(err) {
	case "ConditionalCheckFailedException":
		return poller.ErrConflict
	case "ValidationException":
		return fmt.Errorf("the %s refuses the request; it must have a partition key %q of type string, and no sort key (%s: %w)", s.resource, keyAttribute, action, err)
	}
	return awscall.Explain(err, s.resource, action)
}

func text(value string) types.AttributeValue {
	return &types.AttributeValueMemberS{Value: value}
}
