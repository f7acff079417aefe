package verify

import (
	"iter"
	"math"
)

// A key's range is the first bits of its hash, since source, warehouse and Go may each sort text in another way.
const rangeBits = 20

// rangeSums holds, for each key range, a sum of checksums and about what its rows take.
// It lists the ranges in use, so that a small table costs little.
type rangeSums struct {
	sums  []uint64
	sizes []uint32
	used  []uint32
}

func (r *rangeSums) reset() {
	if r.sums == nil {
		r.sums, r.sizes, r.used = make([]uint64, 1<<rangeBits), make([]uint32, 1<<rangeBits), make([]uint32, 0, 1<<rangeBits)
	}
	for _, at := range r.used {
		r.sums[at], r.sizes[at] = 0, 0
	}
	r.used = r.used[:0]
}

// add takes a size above zero.
func (r *rangeSums) add(at, sum uint64, size int) {
	if r.sizes[at] == 0 {
		r.used = append(r.used, uint32(at))
	}
	r.sums[at], r.sizes[at] = r.sums[at]+sum, uint32(min(uint64(r.sizes[at])+uint64(size), math.MaxUint32))
}

// differing yields the ranges whose sum is not zero, in sets of about this size.
func (r *rangeSums) differing(most int) iter.Seq[map[uint64]bool] {
	return func(yield func(map[uint64]bool) bool) {
		ranges, size := map[uint64]bool{}, 0
		for i, at := range r.used {
			if r.sums[at] != 0 {
				ranges[uint64(at)], size = true, size+int(r.sizes[at])
			}
			if size > most || i == len(r.used)-1 && len(ranges) > 0 {
				if !yield(ranges) {
					return
				}
				ranges, size = map[uint64]bool{}, 0
			}
		}
	}
}
