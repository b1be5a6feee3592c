package merge

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"weak"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// product is the matrix of low rank that an adapter adds to a weight.
type product struct {
	down, up            mmapio.Source
	rows, columns, rank int64
	// transposed says that the weight is [inputs, outputs].
	transposed bool
	scale      func() (float32, error)

	mu sync.Mutex
	// loaded is weak so that the factors of layers that nobody reads any more are collected.
	loaded weak.Pointer[factors]
}

// factors are [rows, rank] and [rank, columns].
type factors struct{ left, right []float32 }

// apply returns the values of t after the change.
func (c change) apply(values mmapio.Source, t *model.Tensor, transposes bool) (mmapio.Source, error) {
	if len(c.down.Shape) < 2 || len(c.up.Shape) < 2 || c.down.Size() == 0 || c.up.Size() == 0 {
		return nil, fmt.Errorf("the factors %q and %q are not matrices; save the adapter again", c.down.Name, c.up.Name)
	}
	p := &product{rank: c.down.Shape[0], rows: c.up.Shape[0], columns: elements(c.down.Shape[1:])}
	p.scale = mmapio.Once(c.readScale)
	var downErr, upErr error
	if c.toBias {
		if !slices.Equal(c.bias.Shape, t.Shape) {
			return nil, shapeError(c.bias, t)
		}
		// A bias is the factor of an input that is always 1.
		p.rows, p.columns, p.rank = elements(t.Shape), 1, 1
		p.down = mmapio.Bytes(vector.Bytes([]float32{1}))
		p.up, upErr = floats(c.bias)
		return p.addTo(values), upErr
	}
	p.down, downErr = floats(c.down)
	p.up, upErr = floats(c.up)
	if err := cmp.Or(downErr, upErr); err != nil {
		return nil, err
	}
	// A convolution is a matrix of its outputs by all else. Some 1x1 kernels are saved as plain matrices.
	fits := len(t.Shape) >= 2 && t.Shape[0] == p.rows && t.Shape[1] == c.down.Shape[1] && elements(t.Shape[1:]) == p.columns
	p.transposed = (c.embedding || transposes) && slices.Equal(t.Shape, []int64{p.columns, p.rows})
	if c.up.Shape[1] != p.rank || elements(c.up.Shape[1:]) != p.rank || !p.transposed && (!fits || c.embedding) {
		return nil, fmt.Errorf("%q of shape %s times %q of shape %s does not fit the model's %q of shape %s; check that the model is the adapter's base",
			c.up.Name, convert.FormatShape(c.up.Shape), c.down.Name, convert.FormatShape(c.down.Shape), t.Name, convert.FormatShape(t.Shape))
	}
	outputs := p.rows
	if p.transposed {
		p.rows, p.columns = p.columns, p.rows
	}
	if c.magnitude == nil {
		return p.addTo(values), nil
	}
	magnitudes, err := floats(c.magnitude)
	if err != nil || elements(c.magnitude.Shape) != outputs {
		return nil, cmp.Or(err, shapeError(c.magnitude, t))
	}
	return withLengths(p.addTo(values), magnitudes, p.rows, p.columns, p.transposed), nil
}

func elements(shape []int64) int64 {
	count, _ := convert.Elements(shape)
	return count
}

// readScale returns the adapter's weight times alpha over the rank.
func (c change) readScale() (float32, error) {
	rank := c.down.Shape[0]
	if c.alpha == nil {
		return float32(c.Weight * c.scale(c.path, rank)), nil
	}
	data, err := mmapio.Head(c.alpha.Data(), 8)
	alpha := make([]float64, 1)
	if err == nil && (elements(c.alpha.Shape) != 1 || !convert.Widen(c.alpha.DType(), alpha, data)) {
		err = mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("%s: %q is not one number; save the adapter again", c.Source, c.alpha.Name))
	}
	return float32(c.Weight * alpha[0] / float64(rank)), err
}

// stripFloats is how much of the right factor serves all rows of a batch before the next: it fits the first-level cache.
const stripFloats = 4 << 10

func (p *product) addTo(values mmapio.Source) mmapio.Source {
	strip := max(stripFloats/p.rank&^63, 64)
	return compute.Floats(p.rows*p.columns, func(x []float32, first int64, _ *compute.Scratch) error {
		f, err := p.factors()
		scale, scaleErr := p.scale()
		if err := cmp.Or(err, scaleErr, compute.ReadFloats(values, x, first)); err != nil {
			return err
		}
		for len(x) > 0 {
			r := compute.NextRectangle(first, int64(len(x)), p.columns)
			for at := int64(0); at < r.Width; at += strip {
				for i := range r.Height {
					part := x[i*r.Width+at:][:min(strip, r.Width-at)]
					vector.AddProduct(part, f.left[(r.Row+i)*p.rank:][:p.rank], f.right[r.Column+at:], int(p.columns), scale)
				}
			}
			x, first = x[r.Height*r.Width:], first+r.Height*r.Width
		}
		return nil
	})
}

func (p *product) factors() (*factors, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f := p.loaded.Value(); f != nil {
		return f, nil
	}
	left, right := p.up, p.down
	if p.transposed {
		left, right = mmapio.FromColumnMajor(p.down, 4, p.rows, p.rank), mmapio.FromColumnMajor(p.up, 4, p.rank, p.columns)
	}
	f := &factors{make([]float32, p.rows*p.rank), make([]float32, p.rank*p.columns)}
	if err := cmp.Or(compute.ReadFloats(left, f.left, 0), compute.ReadFloats(right, f.right, 0)); err != nil {
		return nil, err
	}
	p.loaded = weak.Make(f)
	return f, nil
}
