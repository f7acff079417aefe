package rds

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/rowferry/rowferry/infra/internal/rdsroots"
)

// pools holds a *x509.CertPool for each bundle URL, since building one takes longer than an idle run.
var pools sync.Map

// Certificates returns the system's roots, with RDS's own added if host needs them.
// It returns nil for a host that is not RDS's.
//
// Lambda promises RDS's roots only to its Node.js runtimes, and a VPC often has no way
// to the internet, so they come from rds-ca-bundle.pem beside the executable, where
// `make package` puts them. Without that file they are downloaded from AWS, once in a process.
func Certificates(ctx context.Context, host string) (*x509.CertPool, error) {
	if region(host) == "" {
		return nil, nil
	}
	// RDS Proxy has certificates from a public authority.
	if strings.Contains(strings.ToLower(host), ".proxy-") {
		return systemRoots(), nil
	}
	executable, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find RDS's root certificates: %w", err)
	}
	return roots(ctx, filepath.Join(filepath.Dir(executable), rdsroots.FileName), rdsroots.URL(region(host)))
}

func roots(ctx context.Context, path, url string) (*x509.CertPool, error) {
	if pool, ok := pools.Load(url); ok {
		return pool.(*x509.CertPool).Clone(), nil
	}
	origin := path
	bundle, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		origin = url
		bundle, err = rdsroots.Download(ctx, url)
	}
	pool := systemRoots()
	if err == nil && !pool.AppendCertsFromPEM(bundle) {
		err = fmt.Errorf("%s holds no certificate", origin)
	}
	if err != nil {
		return nil, fmt.Errorf("RDS's root certificates are missing; save %s as %s, or name a copy with sslrootcert in the source's URL (%w)", url, path, err)
	}
	pools.Store(url, pool)
	return pool.Clone(), nil
}

func systemRoots() *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		return x509.NewCertPool()
	}
	return pool
}
