package postgres

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/rowferry/rowferry/poller/internal/pg"
)

func TestAPositionIsItsNumbersInHexadecimal(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		lsn, step := random.Uint64()>>random.IntN(64), random.Uint64N(1<<52)
		if got, want := (logPosition{"e", pg.LSN(lsn), step}).String(), fmt.Sprintf("e-%016x-%013x", lsn, step); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	}
}
