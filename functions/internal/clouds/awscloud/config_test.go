package awscloud

import (
	"os"
	"strings"
	"testing"
)

func TestOnlyAnEmulatorNeedsNoRegion(t *testing.T) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	t.Setenv("AWS_ACCESS_KEY_ID", "test")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "test")

	if _, err := loadConfig(t.Context()); err == nil || !strings.Contains(err.Error(), "AWS_REGION") {
		t.Errorf("with no region, got %v", err)
	}
	t.Setenv("AWS_ENDPOINT_URL_KINESIS", "http://127.0.0.1:1")
	for region, want := range map[string]string{"": "us-east-1", "eu-west-1": "eu-west-1"} {
		t.Setenv("AWS_REGION", region)
		if cfg, err := loadConfig(t.Context()); err != nil || cfg.Region != want {
			t.Errorf("got the region %q (%v), want %q", cfg.Region, err, want)
		}
	}
}
