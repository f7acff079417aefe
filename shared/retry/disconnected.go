package retry

import (
	"errors"
	"fmt"
)

// ErrDisconnected is in every error of Disconnected.
var ErrDisconnected = errors.New("the connection to the database was lost; check the server and the network, and try again")

// Disconnected explains a driver's error for a connection that broke, which may be no more than "EOF".
func Disconnected(err error) error { return fmt.Errorf("%w: %w", ErrDisconnected, err) }
