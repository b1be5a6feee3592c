package mtx

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strconv"
)

// These parse the numbers of a plain line. Each takes a position and returns the one after
// its number, or a negative one for a failure. The text ends in a newline, and has spare capacity after that.

const (
	// lookAhead is that capacity: digits are loaded eight at a time.
	lookAhead = 8
	// maxExactDigits always fit in a uint64, as does 5 to the power of maxExactPlaces.
	maxExactDigits, maxExactPlaces = 19, 27
)

var powersOfTen, powersOfFive = powers(10), powers(5)

func powers(base uint64) (table [maxExactPlaces + 1]uint64) {
	table[0] = 1
	for i := range maxExactPlaces {
		table[i+1] = table[i] * base
	}
	return table
}

func skipSpaces(text []byte, at int) int {
	for text[at] == ' ' || text[at] == '\t' {
		at++
	}
	return at
}

// skipSign has no branch, since signs are random.
func skipSign(text []byte, at int) (minus uint64, end int) {
	if text[at] == '-' {
		minus = 1
	}
	return minus, at + int(minus)
}

// appendDigits writes the digits at text[at] after those of n, and may overflow.
func appendDigits(n uint64, text []byte, at int) (_ uint64, end int) {
	const each = 0x0101010101010101
	for {
		digits := binary.LittleEndian.Uint64(text[at:at+8]) ^ '0'*each
		// A byte above 9 reaches its top bit. Its carry spoils only later bytes.
		count := uint(bits.TrailingZeros64((digits+(0x80-10)*each|digits)&(0x80*each))) / 8
		// Join neighbours: into pairs, then fours, then all eight.
		digits <<= 64 - 8*count
		digits = digits * (10<<8 + 1) >> 8 & 0x00ff00ff00ff00ff
		digits = digits * (100<<16 + 1) >> 16 & 0x0000ffff0000ffff
		digits = digits * (10000<<32 + 1) >> 32
		n, at = n*powersOfTen[count]+digits, at+int(count)
		if count < 8 {
			return n, at
		}
	}
}

func plainNatural(text []byte, start int) (_ int64, end int) {
	n, end := appendDigits(0, text, start)
	if end == start || end-start >= maxExactDigits || text[end] > ' ' {
		return 0, -1
	}
	return int64(n), end
}

// plainFloat takes only spellings that cannot overflow.
func plainFloat(text []byte, start int, detail detail) (f float64, end int) {
	minus, first := skipSign(text, start)
	mantissa, end := appendDigits(0, text, first)
	digits, places := end-first, 0
	if digits == 0 || digits > 100 {
		return 0, -1
	}
	if point := end; text[point] == '.' {
		mantissa, end = appendDigits(mantissa, text, point+1)
		places = end - point - 1
		digits += places
	}
	if text[end] == 'e' || text[end] == 'E' {
		minus, first := skipSign(text, end+1)
		if text[end+1] == '+' {
			first++
		}
		var exponent uint64
		if exponent, end = appendDigits(0, text, first); end == first || end-first > 2 {
			return 0, -1
		}
		places += int(exponent) * (2*int(minus) - 1)
	}
	switch {
	case text[end] > ' ':
		return 0, -1
	case detail == placesOnly:
		return 0, end
	case digits > maxExactDigits || places < 0 || places > maxExactPlaces:
		f, _ = strconv.ParseFloat(string(text[start:end]), 64)
		return f, end
	}
	return math.Float64frombits(math.Float64bits(decimal(mantissa, places)) | minus<<63), end
}

// decimal returns the float64 nearest to mantissa / 10^places, which spares strconv reading the digits again.
// The quotient has at least 62 bits, and the lowest stands for any remainder, so it is rounded only once.
func decimal(mantissa uint64, places int) float64 {
	divisor := powersOfFive[places]
	up, down := bits.LeadingZeros64(mantissa), bits.LeadingZeros64(divisor)
	mantissa, divisor = mantissa<<up, divisor<<down
	quotient, remainder := bits.Div64(mantissa>>2, mantissa<<62, divisor)
	powerOfTwo := math.Float64frombits(uint64(1023+down-up-62-places) << 52)
	return float64(int64(quotient|min(remainder, 1))) * powerOfTwo
}
