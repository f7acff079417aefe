// Package kafkacloud adds Kafka to a host. Every binary has it.
package kafkacloud

import (
	"context"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/rowferry/rowferry/functions/internal/host"
	"github.com/rowferry/rowferry/infra/stream/kafka"
	"github.com/rowferry/rowferry/poller"
	"github.com/rowferry/rowferry/shared/settings"
)

// Add takes any mechanisms that the binary's cloud has, beside those with a password.
func Add(h *host.Host, more ...sasl.Mechanism) {
	signIn := func(ctx context.Context) (user, password string, err error) {
		password, err = h.Reveal(ctx, os.Getenv("KAFKA_PASSWORD"))
		return os.Getenv("KAFKA_USERNAME"), password, err
	}
	scramSignIn := func(ctx context.Context) (auth scram.Auth, err error) {
		auth.User, auth.Pass, err = signIn(ctx)
		return auth, err
	}
	withPassword := []sasl.Mechanism{scram.Sha256(scramSignIn), scram.Sha512(scramSignIn), plain.Plain(func(ctx context.Context) (auth plain.Auth, err error) {
		auth.User, auth.Pass, err = signIn(ctx)
		return auth, err
	})}
	mechanisms, needsPassword := map[string]sasl.Mechanism{}, map[string]bool{}
	for i, mechanism := range slices.Concat(withPassword, more) {
		name := strings.ToLower(mechanism.Name())
		mechanisms[name], needsPassword[name] = mechanism, i < len(withPassword)
	}
	h.Streams["kafka"] = func(_ context.Context, target string) (poller.Stream, error) {
		address, err := kafka.ParseAddress(target)
		switch {
		case err != nil:
			return nil, err
		case address.SASL != "" && mechanisms[address.SASL] == nil:
			return nil, settings.Errorf("the option sasl of ROWFERRY_STREAM must be one of: %s", strings.Join(slices.Sorted(maps.Keys(mechanisms)), ", "))
		case needsPassword[address.SASL] && (os.Getenv("KAFKA_USERNAME") == "" || os.Getenv("KAFKA_PASSWORD") == ""):
			return nil, settings.Errorf("the option sasl of ROWFERRY_STREAM needs KAFKA_USERNAME and KAFKA_PASSWORD")
		}
		return kafka.New(address, mechanisms[address.SASL])
	}
}
