// Package awscloud adds AWS's services to a host.
package awscloud

import (
	"context"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/rowferry/rowferry/functions/internal/invocation"
	"github.com/rowferry/rowferry/infra/awssecret"
	"github.com/rowferry/rowferry/infra/dynamodb"
	"github.com/rowferry/rowferry/infra/kinesis"
	"github.com/rowferry/rowferry/infra/lambdafanout"
	"github.com/rowferry/rowferry/infra/rds"
	"github.com/rowferry/rowferry/infra/s3overflow"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/poller/snapshot"
)

const secretScheme = "secretsmanager://"

// load reads AWS's configuration on first use, and keeps it: it holds the connections that make a warm run quick.
var load = sync.OnceValues(func() (aws.Config, error) { return loadConfig(context.Background()) })

// Add contacts nothing.
func Add(host *invocation.Host) {
	host.Streams["kinesis"] = open(func(cfg aws.Config, name string) invocation.Stream { return kinesis.New(cfg, name) })
	host.Stores["dynamodb"] = open(func(cfg aws.Config, table string) poller.Store { return dynamodb.New(cfg, table) })
	host.Overflows["s3"] = open(func(cfg aws.Config, path string) poller.Overflow {
		bucket, prefix, _ := strings.Cut(path, "/")
		return s3overflow.New(cfg, bucket, prefix)
	})
	invoke := open(func(cfg aws.Config, name string) snapshot.Fanout { return lambdafanout.New(cfg, name) })
	host.Fanouts = append(host.Fanouts, func(ctx context.Context, name string) (snapshot.Fanout, error) {
		if strings.Contains(name, "://") {
			return nil, nil
		}
		return invoke(ctx, name)
	})

	fetch := func(ctx context.Context, reference string) (string, error) {
		cfg, err := load()
		if err != nil {
			return "", err
		}
		return awssecret.Fetch(ctx, cfg, strings.TrimPrefix(reference, secretScheme))
	}
	host.Secrets[secretScheme], host.Secrets["arn:"] = fetch, fetch
	host.SignIns["rds-iam"] = func(ctx context.Context, hostPort, user string) (string, error) {
		cfg, err := load()
		if err != nil {
			return "", err
		}
		return rds.Token(ctx, cfg, hostPort, user)
	}
	host.Roots = append(host.Roots, rds.Certificates)
}

func open[T any](adapter func(aws.Config, string) T) invocation.Opener[T] {
	return func(_ context.Context, target string) (none T, _ error) {
		cfg, err := load()
		if err != nil {
			return none, err
		}
		return adapter(cfg, strings.TrimSuffix(target, "/")), nil
	}
}
