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

// negate negates the lanes whose bit is set in signs. No lane may be zero.
func (x lanes) negate(signs byte) lanes { return x ^ bitLanes[signs]*0xff + bitLanes[signs] }

// bitLanes spreads the bits of a byte over the lanes.
var bitLanes = func() (table [256]lanes) {
	for b := range table {
		for bit := range 8 {
			table[b] |= lanes(b>>bit&1) << (8 * bit)
		}
	}
	return table
}()

// spreadCrumbs gives each 2-bit field of x a lane.
func spreadCrumbs(x uint16) lanes {
	spread := lanes(x)
	spread = (spread | spread<<24) & 0x000000ff000000ff
	spread = (spread | spread<<12) & 0x000f000f000f000f
	return (spread | spread<<6).field(0, 2)
}
