package vector

// Packing says how codes of 1 to 8 bits lie in a stream whose low bits come first, and what they stand for.
type Packing struct {
	Bits int
	// Places gives, for each of eight codes in a row, its place among them in the stream. Nil is 0 to 7.
	Places *[8]int
	// Values, if set, has the value of each code. Otherwise that is (code ^ Flip) - Offset.
	Values       []float32
	Flip, Offset int32
}

// bit returns where code i starts.
func (p *Packing) bit(i int) int {
	if p.Places != nil {
		i = i&^7 + p.Places[i&7]
	}
	return i * p.Bits
}

// Unpack fills dst with the values of the codes that src starts with. src has
// Bits bytes for every eight codes, the last eight too.
func (p *Packing) Unpack(dst []float32, src []byte) {
	fastest.unpack(dst, src[:(len(dst)+7)/8*p.Bits:len(src)], p)
}

func unpack(dst []float32, src []byte, p *Packing) {
	for i := range dst {
		at := p.bit(i)
		pair := int32(src[at/8]) | int32(src[(at+p.Bits-1)/8])<<8
		if code := pair >> (at % 8) & (1<<p.Bits - 1); p.Values != nil {
			dst[i] = p.Values[code]
		} else {
			dst[i] = float32(code ^ p.Flip - p.Offset)
		}
	}
}
