// Package entra signs in to Azure's databases with a token from Microsoft Entra ID.
package entra

import (
	"context"
	"net"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/infra/internal/azurecall"
)

const (
	sqlScope        = "https://database.windows.net/.default"
	openSourceScope = "https://ossrdbms-aad.database.windows.net/.default"
)

// Token returns the token that the database at this address takes in place of a password.
func Token(ctx context.Context, cfg azureconfig.Config, hostPort string) (string, error) {
	host, port, err := net.SplitHostPort(hostPort)
	if err != nil {
		return "", err
	}
	scope := openSourceScope
	if port == "1433" || strings.HasSuffix(strings.ToLower(host), ".database.windows.net") {
		scope = sqlScope
	}
	token, err := azurecall.Credential(cfg).GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{scope}})
	return token.Token, err
}
