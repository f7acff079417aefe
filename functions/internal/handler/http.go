package handler

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/rowferry/rowferry/shared/settings"
)

// MaxBodyBytes is the largest payload.
const MaxBodyBytes = 1 << 20

// Serve returns after a signal, once the runs under way have saved their progress.
func Serve(host, port string, handler http.Handler) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	server := &http.Server{
		Addr: net.JoinHostPort(host, port), Handler: handler, ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		stop() // A second signal kills.
		return server.Shutdown(context.Background())
	}
}

// Status tells a wrong request or setting, which no retry fixes, from other failures.
func Status(failure error) int {
	if errors.As(failure, new(*settings.Error)) {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
