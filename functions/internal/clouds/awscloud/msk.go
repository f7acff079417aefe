package awscloud

import (
	"context"

	"github.com/twmb/franz-go/pkg/sasl"
	msk "github.com/twmb/franz-go/pkg/sasl/aws"
)

// MSK signs in to Amazon's Kafka with the process's AWS credentials.
func MSK() sasl.Mechanism {
	return msk.ManagedStreamingIAM(func(ctx context.Context) (msk.Auth, error) {
		cfg, err := load()
		if err != nil {
			return msk.Auth{}, err
		}
		credentials, err := cfg.Credentials.Retrieve(ctx)
		return msk.Auth{AccessKey: credentials.AccessKeyID, SecretKey: credentials.SecretAccessKey, SessionToken: credentials.SessionToken}, err
	})
}
