package inspect

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// distance returns the largest absolute difference between the elements of a and b, and the sum of all.
func (c *comparer) distance(a, b *model.Tensor, report func(share float64)) (largest, sum Distance, err error) {
	elements, _ := convert.Elements(a.Shape)
	for first := int64(0); first < elements; first += batchElements {
		report(float64(first) / float64(elements))
		x, errA := c.a.read(a, first)
		y, errB := c.b.read(b, first)
		if err := errors.Join(errA, errB); err != nil {
			return 0, 0, err
		}
		if a.DType() == b.DType() && bytes.Equal(x, y) {
			continue
		}
		var batchMax, batchSum float64 // Summing batch by batch keeps rounding errors small.
		for _, gap := range c.gaps(a.DType(), b.DType(), x, y, min(batchElements, elements-first)) {
			batchSum += gap
			if gap > batchMax {
				batchMax = gap
			}
		}
		largest, sum = max(largest, Distance(batchMax)), sum+Distance(batchSum)
	}
	return largest, sum, nil
}

// read returns the bytes of the batch that starts at the element numbered first.
func (b *buffers) read(t *model.Tensor, first int64) ([]byte, error) {
	block := t.DType().Block()
	off := first / int64(block.Elements) * int64(block.Bytes)
	raw := b.raw[:min(int64(batchElements/block.Elements*block.Bytes), t.Data().Size()-off)]
	return raw, mmapio.ReadFull(t.Data(), raw, off)
}

// gaps returns the absolute differences between n elements of type s in x, and of type t in y.
func (c *comparer) gaps(s, t convert.DType, x, y []byte, n int64) []float64 {
	a, b := c.a.values[:], c.b.values[:]
	if s == t && (s == convert.Int64 || s == convert.Uint64) {
		return wordGaps(a[:n], x, y, s == convert.Int64)
	}
	convert.Widen(s, a, x)
	convert.Widen(t, b, y)
	if s.Kind() != convert.KindComplex && t.Kind() != convert.KindComplex {
		for i := range n {
			a[i] = gap(a[i], b[i])
		}
		return a[:n]
	}
	for i := range n {
		u, v := element(s, a, i), element(t, b, i)
		a[i] = math.Hypot(gap(real(u), real(v)), gap(imag(u), imag(v)))
	}
	return a[:n]
}

// wordGaps subtracts 64-bit integers exactly, where float64 would round close ones together.
func wordGaps(gaps []float64, x, y []byte, signed bool) []float64 {
	bias := uint64(0)
	if signed {
		bias = 1 << 63
	}
	for i := range gaps {
		u, v := binary.LittleEndian.Uint64(x[8*i:])^bias, binary.LittleEndian.Uint64(y[8*i:])^bias
		gaps[i] = float64(max(u, v) - min(u, v))
	}
	return gaps
}

func element(t convert.DType, values []float64, i int64) complex128 {
	if t.Kind() == convert.KindComplex {
		return complex(values[2*i], values[2*i+1])
	}
	return complex(values[i], 0)
}

func gap(u, v float64) float64 {
	switch difference := math.Abs(u - v); {
	case !math.IsNaN(difference):
		return difference
	case u == v || math.IsNaN(u) && math.IsNaN(v):
		return 0
	}
	return math.Inf(1)
}
