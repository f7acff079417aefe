// Package awssecret reads secrets from AWS Secrets Manager.
package awssecret

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"

	"github.com/rowferry/rowferry/infra/internal/awscall"
)

const attemptTimeout = 3 * time.Second

// Fetch returns the current value of the secret with this name or ARN. An ARN's region wins.
func Fetch(ctx context.Context, cfg aws.Config, id string) (string, error) {
	if parsed, err := arn.Parse(id); err == nil && parsed.Region != "" {
		cfg.Region = parsed.Region
	}
	resource := fmt.Sprintf("secret %q in %s", id, cfg.Region)
	client := secretsmanager.NewFromConfig(awscall.WithTimeout(cfg, attemptTimeout))
	secret, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &id})
	switch {
	case err != nil:
		return "", awscall.Explain(err, resource, "secretsmanager:GetSecretValue")
	case aws.ToString(secret.SecretString) != "":
		return *secret.SecretString, nil
	case len(secret.SecretBinary) > 0:
		return string(secret.SecretBinary), nil
	default:
		return "", fmt.Errorf("the %s is empty; give it a value", resource)
	}
}
