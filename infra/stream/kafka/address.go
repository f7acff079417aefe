package kafka

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/rowferry/rowferry/shared/settings"
)

// Address is what follows kafka:// in a URL: HOST:PORT,HOST:PORT/TOPIC?option=value.
type Address struct {
	brokers []string
	topic   string
	tls     *tls.Config
	// SASL names the mechanism, or is empty.
	SASL string

	create               bool
	partitions, replicas int64
}

// ParseAddress checks an address, and contacts nothing.
func ParseAddress(target string) (Address, error) {
	place, query, _ := strings.Cut(target, "?")
	brokers, topic, _ := strings.Cut(place, "/")
	a := Address{brokers: strings.Split(brokers, ","), topic: topic, partitions: -1, replicas: -1}
	for _, broker := range a.brokers {
		if _, _, err := net.SplitHostPort(broker); err != nil || strings.Contains(target, "@") {
			return a, settings.Errorf("write ROWFERRY_STREAM as kafka://HOST:PORT, with any user and password in KAFKA_USERNAME and KAFKA_PASSWORD")
		}
	}
	options, err := url.ParseQuery(query)
	if err != nil {
		return a, settings.Errorf("the options of ROWFERRY_STREAM cannot be read: write ?name=value&name=value")
	}
	secure := options.Has("sasl") || options.Has("ca")
	var roots *x509.CertPool
	for name := range options {
		switch value := options.Get(name); name {
		case "tls":
			secure, err = strconv.ParseBool(value)
		case "ca":
			roots, err = readRoots(value)
		case "sasl":
			a.SASL = strings.ToLower(value)
		case "create_topics":
			a.create, err = strconv.ParseBool(value)
		case "partitions":
			a.partitions, err = strconv.ParseInt(value, 10, 32)
		case "replication_factor":
			a.replicas, err = strconv.ParseInt(value, 10, 16)
		default:
			return a, settings.Errorf("ROWFERRY_STREAM has the option %.30q: Kafka's are tls, ca, sasl, create_topics, partitions and replication_factor", name)
		}
		if err != nil {
			return a, settings.Errorf("the option %s of ROWFERRY_STREAM is wrong: %v", name, err)
		}
	}
	if secure {
		a.tls = &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}
	}
	return a, nil
}

func readRoots(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	roots := x509.NewCertPool()
	if err == nil && !roots.AppendCertsFromPEM(text) {
		err = fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, err
}
