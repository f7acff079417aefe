package kinesis

import (
	"bytes"
	"crypto/md5"
	"slices"
	"testing"

	"github.com/rowferry/rowferry/poller"
)

func TestADamagedAggregateIsLeftAsItIs(t *testing.T) {
	sound := pack("key", []*poller.Message{{Value: []byte("1")}, {}})
	if parts := unpack("outer", sound); len(parts) != 2 || parts[0].key != "key" || string(parts[0].data) != "1" || len(parts[1].data) != 0 {
		t.Fatalf("got %q", parts)
	}
	for i := range sound {
		flipped := slices.Clone(sound)
		flipped[i] ^= 0x81
		for _, damaged := range [][]byte{flipped, sound[:i]} {
			if parts := unpack("outer", damaged); len(parts) != 1 || !bytes.Equal(parts[0].data, damaged) {
				t.Errorf("damage at byte %d gave %q", i, parts)
			}
		}
		// Another producer's sum may be right for a message that is not.
		body := flipped[:len(flipped)-md5.Size]
		sum := md5.Sum(body[len(aggregateMark):])
		if len(unpack("outer", append(body, sum[:]...))) == 0 {
			t.Errorf("damage at byte %d made a record vanish", i)
		}
	}
}
