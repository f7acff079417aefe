package awscloud

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"
)

const (
	emulatorRegion = "us-east-1"
	// idleConnections spares a Publisher's requests in flight a handshake each.
	idleConnections = 32
	connectTimeout  = 5 * time.Second
)

// loadConfig reads the SDK's usual variables and files. All clients made from one result share
// its connections, so a warm function should keep it between invocations.
func loadConfig(ctx context.Context) (aws.Config, error) {
	client := awshttp.NewBuildableClient().
		WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = idleConnections }).
		WithDialerOptions(func(d *net.Dialer) { d.Timeout = connectTimeout })
	// The SDK's logger would put plain text among the structured logs.
	cfg, err := config.LoadDefaultConfig(ctx, config.WithHTTPClient(client), config.WithLogger(logging.Nop{}))
	if err != nil {
		return aws.Config{}, fmt.Errorf("load the AWS configuration: %w", err)
	}
	if cfg.Region == "" {
		if !slices.ContainsFunc(os.Environ(), setsEndpoint) {
			return aws.Config{}, errors.New("no AWS region is set; set AWS_REGION, or give the AWS profile a region")
		}
		cfg.Region = emulatorRegion
	}
	// Each service client would otherwise clone it, and start with no connection.
	if buildable, ok := cfg.HTTPClient.(*awshttp.BuildableClient); ok {
		cfg.HTTPClient = buildable.Freeze()
	}
	return cfg, nil
}

func setsEndpoint(variable string) bool {
	name, value, _ := strings.Cut(variable, "=")
	return strings.HasPrefix(name, "AWS_ENDPOINT_URL") && value != ""
}
