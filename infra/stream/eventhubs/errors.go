package eventhubs

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azeventhubs/v2"
	"github.com/Azure/go-amqp"

	"github.com/rowferry/rowferry/infra/internal/azurecall"
	"github.com/rowferry/rowferry/poller"
)

// managementError is the SDK's error for a refused token or query. Its type is internal.
type managementError interface {
	error
	RPCCode() int
}

// condition is the service's reason for a refusal, or empty.
func condition(err error) amqp.ErrCond {
	if refusal, ok := errors.AsType[*amqp.Error](err); ok && refusal != nil {
		return refusal.Condition
	}
	if refusal, ok := errors.AsType[*azeventhubs.Error](err); ok && refusal.Code == azeventhubs.ErrorCodeUnauthorizedAccess {
		return amqp.ErrCondUnauthorizedAccess
	}
	if refusal, ok := errors.AsType[managementError](err); ok {
		switch refusal.RPCCode() {
		case http.StatusNotFound:
			return amqp.ErrCondNotFound
		case http.StatusUnauthorized, http.StatusForbidden:
			return amqp.ErrCondUnauthorizedAccess
		}
	}
	return ""
}

func isBusy(err error) bool { return condition(err) == "com.microsoft:server-busy" }

var waitAsked = regexp.MustCompile(`(?i)wait (\d{1,2}) seconds`)

// askedWait reads the pause from a server-busy error, whose description alone states it.
func askedWait(err error) time.Duration {
	match := waitAsked.FindStringSubmatch(err.Error())
	if match == nil {
		return 0
	}
	seconds, _ := strconv.Atoi(match[1])
	return time.Duration(seconds) * time.Second
}

// explain names the hub and the fix. An error of no known kind is temporary: the SDK has many for a broken connection.
func explain(err error, resource, role string) error {
	lookup, _ := errors.AsType[*net.DNSError](err)
	switch reason := condition(err); {
	case errors.As(err, new(azurecall.SignInError)):
		return azurecall.Explain(err, resource, role)
	case reason == amqp.ErrCondNotFound || lookup != nil && lookup.IsNotFound:
		return fmt.Errorf("the %s does not exist; create it, or correct the name", resource)
	case reason == amqp.ErrCondUnauthorizedAccess:
		return fmt.Errorf("access to the %s is denied; give the identity the role %s, and check any key and firewall", resource, role)
	case reason == "com.microsoft:entity-disabled":
		return fmt.Errorf("the %s is disabled; set its status to Active", resource)
	case reason == amqp.ErrCondMessageSizeExceeded || errors.Is(err, azeventhubs.ErrEventDataTooLarge):
		return poller.Invalid(fmt.Errorf("the %s refuses a batch as too large; its tier may just have been lowered", resource))
	case isBusy(err):
		return poller.Throttled(fmt.Errorf("the %s is throttled (server busy); if this lasts, give the namespace more throughput units", resource), askedWait(err))
	case reason != "":
		return poller.Temporary(fmt.Errorf("the %s refuses the request: %w", resource, err))
	}
	return poller.Temporary(fmt.Errorf("cannot reach the %s: %w", resource, err))
}
