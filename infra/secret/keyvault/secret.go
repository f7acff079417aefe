// Package keyvault reads secrets from Azure Key Vault.
package keyvault

import (
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/security/keyvault/azsecrets"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
	"github.com/rowferry/rowferry/shared/settings"
)

// attemptTimeout allows for the first token, which a cold managed identity is slow to give.
const attemptTimeout = 10 * time.Second

// The starts of the references that Fetch takes.
const (
	Scheme = "keyvault://"
	// Unresolved starts an app setting that the platform failed to replace with its secret.
	Unresolved = azurecall.ReferencePrefix
)

var validReference = regexp.MustCompile(`^` + Scheme + `([A-Za-z0-9.-]+)/([A-Za-z0-9-]{1,127})(?:/([0-9a-f]{32}))?/?$`)

// Fetch returns the value of keyvault://VAULT/SECRET, which may end in /VERSION. The vault is a name or a host.
func Fetch(ctx context.Context, cfg azureconfig.Config, reference string) (string, error) {
	if err := azurecall.CheckResolved("a database's setting", reference); err != nil {
		return "", err
	}
	malformed := settings.Errorf("write a Key Vault secret as keyvault://VAULT/SECRET, where SECRET is up to 127 letters, digits and dashes")
	parts := validReference.FindStringSubmatch(reference)
	if parts == nil {
		return "", malformed
	}
	vault, name, version := parts[1], parts[2], parts[3]
	host, valid := azurecall.Host(vault, "vault.azure.net")
	if !valid {
		return "", malformed
	}
	client, err := azsecrets.NewClient("https://"+host, azurecall.Credential(cfg), &azsecrets.ClientOptions{ClientOptions: azurecall.Options(cfg, attemptTimeout)})
	if err != nil {
		return "", err
	}
	resource := fmt.Sprintf("secret %q in the Key Vault %s", name, vault)
	secret, err := client.GetSecret(ctx, name, version, nil)
	switch {
	case err != nil:
		return "", azurecall.Explain(err, resource, "Key Vault Secrets User")
	case secret.Value == nil || *secret.Value == "":
		return "", fmt.Errorf("the %s is empty; give it a value", resource)
	}
	return *secret.Value, nil
}
