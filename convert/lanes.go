package convert

// lanes is eight bytes that are worked on at once, the first in the low bits.
type lanes uint64

const eachLane lanes = 0x0101010101010101

// loadLanes returns the first 16 bytes of b.
func loadLanes(b []byte) (first, second lanes) {
	return lanes(le.Uint64(b[:8])), lanes(le.Uint64(b[8:16]))
}

// field returns the width bits of each lane that start at bit shift.
func (x lanes) field(shift, width int) lanes { return x >> (shift & 7) & (eachLane * (1<<width - 1)) }

// minus subtracts n from each lane, which must be below 128, and gives signed bytes.
func (x lanes) minus(n lanes) lanes { return (x + eachLane*(128-n)) ^ eachLane*128 }

// bitLanes and crumbLanes give a lane to each bit of a byte, and to each two bits.
var bitLanes, crumbLanes = spreadFields(1), spreadFields(2)

func spreadFields(width int) (table [256]lanes) {
	for b := range table {
		for i := range 8 / width {
			table[b] |= lanes(b).field(i*width, width) << (8 * i)
		}
	}
	return table
}
