package inspect

import (
	"encoding/binary"
	"errors"
	"math"
	"math/cmplx"

	"ztfs/cmd/internal/inspect/reduce"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/values"
)

// spanElements is how much of a tensor one core takes at a time.
const spanElements = 256 * values.Batch

// distance is how far apart two arrays are.
type distance struct {
	// finite sums up the places where both are finite.
	finite reduce.Gaps
	places int64
	// mismatched says that a NaN or an infinity faces something else.
	mismatched bool
	a, b       NonFinite
}

func (d *distance) merge(other *distance) {
	d.finite, d.places, d.mismatched = d.finite.Join(other.finite), d.places+other.places, d.mismatched || other.mismatched
	d.a = NonFinite{d.a.NaN + other.a.NaN, d.a.Inf + other.a.Inf}
	d.b = NonFinite{d.b.NaN + other.b.NaN, d.b.Inf + other.b.Inf}
}

// measure compares plain tensors of one shape on all cores.
func measure(a, b *model.Tensor, report func(share float64)) (*distance, error) {
	var total distance
	queue := queueFor(a.Data(), b.Data())
	elements := a.Elements()
	for first := int64(0); first < elements; first += spanElements {
		var span distance
		end := first + min(spanElements, elements-first)
		if queue.Go(func() error { return span.addRange(a, b, first, end) }, func() error {
			total.merge(&span)
			report(float64(end) / float64(elements))
			return nil
		}) != nil {
			break
		}
	}
	return &total, queue.Wait()
}

func (d *distance) addRange(a, b *model.Tensor, first, end int64) error {
	s, t := a.DType(), b.DType()
	readerA, readerB := values.NewReader(a, first, end), values.NewReader(b, first, end)
	defer readerA.Close()
	defer readerB.Close()
	for ; first < end; first += values.Batch {
		x, rawX, errA := readerA.Next()
		y, rawY, errB := readerB.Next()
		if err := errors.Join(errA, errB); err != nil {
			return err
		}
		count := min(values.Batch, end-first)
		if s.Kind() != convert.KindComplex && t.Kind() != convert.KindComplex {
			gaps := reduce.GapsOf(x, y)
			if s == t && (s == convert.Int64 || s == convert.Uint64) {
				gaps = withWordGaps(gaps, rawX, rawY, s == convert.Int64)
			}
			if reduce.Finite(gaps.Sum) {
				d.finite, d.places = d.finite.Join(gaps), d.places+count
				continue
			}
		}
		for i := range count {
			d.addPair(element(s, x, i), element(t, y, i))
		}
	}
	return nil
}

// withWordGaps subtracts 64-bit integers exactly, where float64 would round close ones together.
func withWordGaps(g reduce.Gaps, x, y []byte, signed bool) reduce.Gaps {
	bias := uint64(0)
	if signed {
		bias = 1 << 63
	}
	g.Max, g.Sum, g.Squares = 0, 0, 0
	for ; len(x) > 0; x, y = x[8:], y[8:] {
		u, v := binary.LittleEndian.Uint64(x)^bias, binary.LittleEndian.Uint64(y)^bias
		gap := float64(max(u, v) - min(u, v))
		g.Max, g.Sum, g.Squares = max(g.Max, gap), g.Sum+gap, g.Squares+gap*gap
	}
	return g
}

func element(t convert.DType, values []float64, i int64) complex128 {
	if t.Kind() == convert.KindComplex {
		return complex(values[2*i], values[2*i+1])
	}
	return complex(values[i], 0)
}

func (d *distance) addPair(u, v complex128) {
	if oddA, oddB := d.a.count(u), d.b.count(v); oddA || oddB {
		d.mismatched = d.mismatched || !alike(real(u), real(v)) || !alike(imag(u), imag(v))
		return
	}
	dot := func(u, v complex128) float64 { return real(u)*real(v) + imag(u)*imag(v) }
	gap := cmplx.Abs(u - v)
	d.finite = d.finite.Join(reduce.Gaps{Max: gap, Sum: gap, Squares: gap * gap, AA: dot(u, u), BB: dot(v, v), AB: dot(u, v)})
	d.places++
}

func alike(u, v float64) bool { return u == v || math.IsNaN(u) && math.IsNaN(v) }

// count reports whether v is one of the numbers that n counts.
func (n *NonFinite) count(v complex128) bool {
	switch {
	case math.IsNaN(real(v)) || math.IsNaN(imag(v)):
		n.NaN++
	case cmplx.IsInf(v):
		n.Inf++
	default:
		return false
	}
	return true
}

// describe fills in the errors of a change to a tensor of so many elements.
func (d *distance) describe(change *Change, elements int64) {
	g := d.finite
	change.A.NonFinite, change.B.NonFinite = d.a, d.b
	change.MaxError, change.MeanError = number(g.Max), number(g.Sum/float64(max(elements, 1)))
	if d.mismatched {
		if d.places > 0 {
			change.FiniteMaxError, change.FiniteMeanError = change.MaxError, number(g.Sum/float64(d.places))
		}
		change.MaxError, change.MeanError = number(math.Inf(1)), number(math.Inf(1))
	}
	if d.places > 0 {
		change.RelativeError = relativeError(g)
	}
	change.Cosine = cosine(g)
}

func relativeError(g reduce.Gaps) *Number {
	if g.Squares > 0 {
		return number(math.Sqrt(g.Squares / g.AA))
	}
	return number(0)
}

// cosine returns nil if either side is all zeros.
func cosine(g reduce.Gaps) *Number {
	if norms := math.Sqrt(g.AA) * math.Sqrt(g.BB); norms > 0 && reduce.Finite(norms) {
		return number(min(max(g.AB/norms, -1), 1))
	}
	return nil
}
