package settings

import (
	"errors"
	"math"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written with its unit.
type Size int64

// Decode reads a setting's value.
func (s *Size) Decode(text string) error {
	bytes, err := humanize.ParseBytes(text)
	// A bare 50 is far more likely a forgotten unit than a wish to lose the log at 50 bytes.
	if err != nil || bytes > math.MaxInt64 || bytes != 0 && bytes < humanize.MByte {
		return errors.New("it must be a size of 1MB or more, with its unit, such as 500MB or 20GiB")
	}
	*s = Size(bytes)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(max(s, 0))) }
