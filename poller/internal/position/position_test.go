package position

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"
)

func TestNumbersAreWrittenAsFmtWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		place, digits := random.Uint64()>>random.IntN(64), 1+random.IntN(16)
		step := random.Uint64() >> (64 - 4*digits)
		text := string(AppendHex(AppendPlace([]byte("x"), "e", place), step, digits))
		if want := fmt.Sprintf("xe-%016x-%0*x", place, digits, step); text != want {
			t.Fatalf("got %s, want %s", text, want)
		}
		if epoch, placeText, stepText := Split(text); epoch != "xe" || ParseHex(placeText) != place || ParseHex(stepText) != step {
			t.Fatalf("%s was read as %s, %s, %s", text, epoch, placeText, stepText)
		}
	}
}

func TestWritingDoesNotAllocate(t *testing.T) {
	buffer := make([]byte, 0, 64)
	if n := testing.AllocsPerRun(10, func() { buffer = AppendHex(AppendPlace(buffer[:0], "0123456789ab", 1), 2, 13) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestOnlyThreePartsAreAPosition(t *testing.T) {
	for _, text := range []string{"", "a", "a-b", "a-b-c-d"} {
		if epoch, place, step := Split(text); epoch+place+step != "" {
			t.Errorf("%q gave %q, %q, %q", text, epoch, place, step)
		}
	}
}

func TestTheHalvesOfAKeyChangeAreOneChange(t *testing.T) {
	for other, want := range map[string]bool{"e-1-10": true, "e-1-11": true, "e-1-20": false, "e-1-1": false, "": false} {
		if SameChange("e-1-10", other) != want {
			t.Errorf("%q: want %t", other, want)
		}
	}
}

func TestEpochsRiseWhateverTheClockSays(t *testing.T) {
	now := uint64(time.Now().UnixMilli())
	if got := NextEpoch(0); got < now {
		t.Errorf("with the state lost, got %d at %d", got, now)
	}
	if got := NextEpoch(2 * now); got != 2*now+1 {
		t.Errorf("behind the last epoch, got %d", got)
	}
	if got := FormatEpoch(0xabc); got != "000000000abc" {
		t.Errorf("got %s", got)
	}
}
