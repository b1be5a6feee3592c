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
func (c change) apply(values mmapio.Source, t *model.Tensor) (mmapio.Source, error) {
	switch {
	case c.toBias:
		return c.applyToBias(values, t)
	case c.parameter != nil && c.parameter.experts != nil:
		return c.applyToStack(values, t)
	}
	down, up, err := c.factors()
	if err != nil {
		return nil, err
	}
	outputs, inputs := up.Shape[0], elements(down.Shape[1:])
	p := &product{down: down.Data(), up: up.Data(), rank: down.Shape[0], rows: outputs, columns: inputs}
	p.transposed, p.scale = c.transposed, mmapio.Once(c.readScale)
	// A convolution is a matrix of its outputs by all else. Some 1x1 kernels are saved as plain matrices.
	fits := len(t.Shape) >= 2 && t.Shape[0] == outputs && t.Shape[1] == down.Shape[1] && elements(t.Shape[1:]) == inputs
	fits = fits || outputs == 1 && slices.Equal(t.Shape, []int64{inputs}) // GGUF keeps a single row as a vector.
	if c.transposed {
		p.rows, p.columns = inputs, outputs
		fits = slices.Equal(t.Shape, []int64{inputs, outputs})
	}
	if !fits {
		return nil, fmt.Errorf("%q of shape %s times %q of shape %s does not fit the model's %q of shape %s; "+
			"check that the model is the adapter's base", up.Name, convert.FormatShape(up.Shape),
			down.Name, convert.FormatShape(down.Shape), t.Name, convert.FormatShape(t.Shape))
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

// applyToBias treats a bias as the factor of an input that is always 1.
func (c change) applyToBias(values mmapio.Source, t *model.Tensor) (mmapio.Source, error) {
	if !slices.Equal(c.bias.Shape, t.Shape) {
		return nil, shapeError(c.bias, t)
	}
	bias, err := floats(c.bias)
	p := &product{down: constant(1), up: bias, rows: elements(t.Shape), columns: 1, rank: 1}
	p.scale = mmapio.Once(c.readScale)
	return p.addTo(values), err
}

func (c change) applyToStack(values mmapio.Source, t *model.Tensor) (_ mmapio.Source, err error) {
	if len(t.Shape) != 3 || t.Shape[0] != int64(len(c.parameter.experts)) {
		return nil, fmt.Errorf("%q is for %d experts, but the model's %q has the shape %s; check that it is the "+
			"adapter's base", c.key, len(c.parameter.experts), t.Name, convert.FormatShape(t.Shape))
	}
	matrix := &model.Tensor{Name: t.Name, Shape: t.Shape[1:]}
	size := 4 * elements(matrix.Shape)
	pieces := make([]mmapio.Source, len(c.parameter.experts))
	for e, expert := range c.parameter.experts {
		c.module = expert
		pieces[e], err = c.apply(mmapio.Slice(values, int64(e)*size, size), matrix)
		if err != nil {
			return nil, err
		}
	}
	return mmapio.Join(pieces...), nil
}

// factors returns the module's two factors as float32.
func (m *module) factors() (down, up *model.Tensor, err error) {
	downValues, downErr := floats(m.down)
	upValues, upErr := floats(m.up)
	down = model.NewTensor(m.down.Name, convert.Float32, m.down.Shape, downValues)
	up = model.NewTensor(m.up.Name, convert.Float32, m.up.Shape, upValues)
	return down, up, cmp.Or(downErr, upErr)
}

func constant(value float32) mmapio.Source { return mmapio.Bytes(vector.Bytes([]float32{value})) }

func elements(shape []int64) int64 {
	count, _ := convert.Elements(shape)
	return count
}

// readScale returns the adapter's weight times alpha over the rank.
func (c change) readScale() (float32, error) {
	rank := c.down.Shape[0]
	if c.alpha == nil {
		return float32(c.Weight * c.config.scale(c.path, rank)), nil
	}
	data, err := mmapio.Head(c.alpha.Data(), 8)
	alpha := make([]float64, 1)
	if err == nil && (elements(c.alpha.Shape) != 1 || !convert.Widen(c.alpha.DType(), alpha, data)) {
		err = fmt.Errorf("%s: %q is not one number; save the adapter again", c.Source, c.alpha.Name)
		err = mmapio.Mark(mmapio.ErrCorrupt, err)
	}
	return float32(c.Weight * alpha[0] / float64(rank)), err
}

// stripFloats is how much of the right factor is used at a time, so that it stays in the first-level cache.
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
					row := f.left[(r.Row+i)*p.rank:][:p.rank]
					vector.AddProduct(part, row, f.right[r.Column+at:], int(p.columns), scale)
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
		left = mmapio.FromColumnMajor(p.down, 4, p.rows, p.rank)
		right = mmapio.FromColumnMajor(p.up, 4, p.rank, p.columns)
	}
	f := &factors{make([]float32, p.rows*p.rank), make([]float32, p.rank*p.columns)}
	if err := cmp.Or(compute.ReadFloats(left, f.left, 0), compute.ReadFloats(right, f.right, 0)); err != nil {
		return nil, err
	}
	p.loaded = weak.Make(f)
	return f, nil
}
