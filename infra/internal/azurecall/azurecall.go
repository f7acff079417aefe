// Package azurecall is what the Azure adapters have in common: names, sign-in, retries and errors.
package azurecall

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"

	"github.com/rowferry/rowferry/infra/auth/azureconfig"
	"github.com/rowferry/rowferry/shared/settings"
)

var validHost = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9.-]{1,252}$`)

// Host completes a resource's short name with the public cloud's domain. A name with a dot is already whole.
func Host(name, domain string) (host string, valid bool) {
	if strings.Contains(name, ".") {
		return name, validHost.MatchString(name)
	}
	return name + "." + domain, validHost.MatchString(name)
}

// SameResource reports whether two names, short or whole, are of one namespace or account.
func SameResource(a, b string) bool {
	a, _, _ = strings.Cut(a, ".")
	b, _, _ = strings.Cut(b, ".")
	return strings.EqualFold(a, b)
}

// ReferencePrefix starts an app setting that the platform should have replaced with a secret.
const ReferencePrefix = "@Microsoft.KeyVault("

// CheckResolved fails if a variable still holds a Key Vault reference.
func CheckResolved(variable, value string) error {
	if !strings.HasPrefix(strings.TrimSpace(value), ReferencePrefix) {
		return nil
	}
	return settings.Errorf("%s holds a Key Vault reference that Azure did not resolve, %.300s: check that the secret exists, that the app's identity has the role Key Vault Secrets User on the vault, and that the vault's firewall admits the app", variable, value)
}

// CheckStorage fails unless the storage connection string is for this account.
func CheckStorage(cfg azureconfig.Config, account string) error {
	for field := range strings.SplitSeq(cfg.Storage, ";") {
		if named, found := strings.CutPrefix(field, "AccountName="); found && !SameResource(named, account) {
			return settings.Errorf("%s is for another storage account than %q: correct one of them, or unset it to use the managed identity", azureconfig.StorageVariable, account)
		}
	}
	return CheckResolved(azureconfig.StorageVariable, cfg.Storage)
}

// Unreadable stands for an SDK's complaint about a connection string, which may quote it.
func Unreadable(variable string) error {
	return settings.Errorf("%s is no connection string: copy it whole from the resource's access keys, or unset it to use the managed identity", variable)
}

// Options shortens the SDK's retries, whose pauses would outlast a lease.
func Options(cfg azureconfig.Config, attemptTimeout time.Duration) azcore.ClientOptions {
	return azcore.ClientOptions{Transport: cfg.Transport, Retry: policy.RetryOptions{
		MaxRetries: 3, TryTimeout: attemptTimeout, RetryDelay: 50 * time.Millisecond, MaxRetryDelay: 2 * time.Second,
	}}
}

// SignInError is a failure to get a token.
type SignInError struct{ error }

func (e SignInError) Error() string {
	return fmt.Sprintf("no Azure identity gave a token; turn on the app's managed identity, or run az login (%v)", e.error)
}

func (e SignInError) Unwrap() error { return e.error }

// Credential returns the configuration's, with its failures marked as SignInError.
func Credential(cfg azureconfig.Config) azcore.TokenCredential { return credential{cfg.Credential} }

type credential struct{ azcore.TokenCredential }

func (c credential) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	// A cold identity can need longer than one try of a request, and Event Hubs sets no limit at all.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	token, err := c.TokenCredential.GetToken(ctx, options)
	if err != nil {
		err = SignInError{err}
	}
	return token, err
}

// Code is the service's name for an error, or empty.
func Code(err error) string {
	if refusal, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return refusal.ErrorCode
	}
	return ""
}

// Explain names the resource and the fix. It leaves out the request's URL, which may hold a
// signature, and the reply's body, which may quote what was sent.
func Explain(err error, resource, role string) error {
	refusal, answered := errors.AsType[*azcore.ResponseError](err)
	switch {
	case errors.As(err, new(SignInError)):
		return fmt.Errorf("cannot sign in to the %s: %w", resource, err)
	case !answered:
		if request, ok := errors.AsType[*url.Error](err); ok {
			err = request.Err
		}
		return fmt.Errorf("cannot reach the %s: %w", resource, err)
	case refusal.StatusCode == http.StatusNotFound:
		return fmt.Errorf("the %s does not exist (%s); create it, or correct the name", resource, refusal.ErrorCode)
	case refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden:
		return fmt.Errorf("access to the %s is denied (%s); give the identity the role %s, and check any key and firewall", resource, refusal.ErrorCode, role)
	}
	return fmt.Errorf("the %s answered %d %s", resource, refusal.StatusCode, refusal.ErrorCode)
}
