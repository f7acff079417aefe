package filestream

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/rowferry/rowferry/infra/internal/naming"
	"github.com/rowferry/rowferry/poller"
)

// Probe implements poller.Prober. It asks whether the file, or the nearest folder above it, may be written.
func (s *Stream) Probe(_ context.Context, topic string) (poller.Destination, error) {
	path := naming.For(s.path, pathElement(topic))
	for at := path; ; at = filepath.Dir(at) {
		switch err := unix.Access(at, unix.W_OK); {
		case err == nil:
			return poller.Destination{Name: path, Lanes: 1}, nil
		case !errors.Is(err, fs.ErrNotExist) || at == filepath.Dir(at):
			return poller.Destination{}, fmt.Errorf("file stream: cannot write to %s: %w", at, err)
		}
	}
}
