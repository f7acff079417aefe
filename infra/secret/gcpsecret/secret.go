// Package gcpsecret reads secrets from Google's Secret Manager.
package gcpsecret

import (
	"context"
	"encoding/base64"
	"fmt"
	"regexp"

	"google.golang.org/api/secretmanager/v1"

	"github.com/rowferry/rowferry/infra/internal/gcpcall"
	"github.com/rowferry/rowferry/shared/settings"
)

var validName = regexp.MustCompile(`^projects/[^/]+/secrets/[\w-]+(/versions/[\w-]+)?$`)

// Fetch returns the secret with this resource name, in its latest version unless the name has one.
func Fetch(ctx context.Context, name string) (string, error) {
	parts := validName.FindStringSubmatch(name)
	if parts == nil {
		return "", settings.Errorf("write a reference to Secret Manager as projects/PROJECT/secrets/NAME, with an optional /versions/N")
	}
	if parts[1] == "" {
		name += "/versions/latest"
	}
	service, err := secretmanager.NewService(ctx, gcpcall.Emulated("SECRET_MANAGER_EMULATOR_HOST", "/")...)
	if err != nil {
		return "", fmt.Errorf("connecting to Secret Manager: %w", err)
	}
	version, err := service.Projects.Secrets.Versions.Access(name).Context(ctx).Do()
	if err != nil {
		return "", gcpcall.Explain(err, "secret "+name, "roles/secretmanager.secretAccessor")
	}
	if version.Payload == nil {
		return "", fmt.Errorf("the secret %s is empty", name)
	}
	text, err := base64.StdEncoding.DecodeString(version.Payload.Data)
	return string(text), err
}
