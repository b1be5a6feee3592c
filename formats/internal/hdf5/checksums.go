package hdf5

import (
	"cmp"
	"math/bits"

	"ztfs/mmapio"
)

// lookup3 is Bob Jenkins's hash with a seed of 0, which guards the newer structures.
func lookup3(data []byte) uint32 {
	seed := 0xdeadbeef + uint32(len(data))
	state := [3]uint32{seed, seed, seed}
	for len(data) > 0 {
		var block [12]byte
		data = data[copy(block[:], data):]
		for i := range state {
			state[i] += le.Uint32(block[4*i:])
		}
		if len(data) > 0 {
			for i, rotation := range [...]int{4, 6, 8, 16, 19, 4} {
				x, y, z := i%3, (i+1)%3, (i+2)%3
				state[x] = (state[x] - state[z]) ^ bits.RotateLeft32(state[z], rotation)
				state[z] += state[y]
			}
			continue
		}
		for i, rotation := range [...]int{14, 11, 25, 16, 4, 14, 24} {
			x, y := (i+2)%3, (i+1)%3
			state[x] = (state[x] ^ state[y]) - bits.RotateLeft32(state[y], rotation)
		}
	}
	return state[2]
}

// fletcher32 sums big-endian 16-bit words. An odd last byte is the high half of one.
type fletcher32 struct{ sum, sumOfSums uint64 }

const fletcherStep = 64 << 10

// add takes an even number of bytes, unless they are the last.
func (f *fletcher32) add(data []byte) {
	for len(data) > 0 {
		step, sum, sumOfSums := data[:min(len(data), fletcherStep)], f.sum, f.sumOfSums
		for data = data[len(step):]; len(step) >= 2; step = step[2:] {
			sum += uint64(step[0])<<8 | uint64(step[1])
			sumOfSums += sum
		}
		if len(step) == 1 {
			sum += uint64(step[0]) << 8
			sumOfSums += sum
		}
		f.sum, f.sumOfSums = sum%0xffff, sumOfSums%0xffff
	}
}

// withoutFletcher32 checks the sum at the end of src, and returns what precedes it.
func withoutFletcher32(src mmapio.Source) (mmapio.Source, error) {
	var stored [4]byte
	size := src.Size() - int64(len(stored))
	if size < 0 {
		return nil, damaged("a chunk is shorter than its checksum")
	}
	var f fletcher32
	data := mmapio.Slice(src, 0, size)
	err := mmapio.EachChunk(data, fletcherStep, func(step []byte, _ int64) error {
		f.add(step)
		return nil
	})
	if err := cmp.Or(err, mmapio.ReadFull(src, stored[:], size)); err != nil {
		return nil, err
	}
	if uint64(le.Uint16(stored[:])%0xffff) != f.sum || uint64(le.Uint16(stored[2:])%0xffff) != f.sumOfSums {
		return nil, damaged("a chunk fails its Fletcher-32 checksum")
	}
	return data, nil
}
