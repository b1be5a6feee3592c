package inspect

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"ztfs/cmd/internal/inspect/reduce"
	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/values"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

// Stats describes the values of a tensor. A complex number counts as its magnitude.
type Stats struct {
	Name  string        `json:"name"`
	DType convert.DType `json:"dtype"`
	Shape []int64       `json:"shape"`
	// Min, Max, Mean, Std and Histogram are of the finite values, and nil if there is none.
	Min   *Number `json:"min"`
	Max   *Number `json:"max"`
	Mean  *Number `json:"mean"`
	Std   *Number `json:"std"`
	Zeros int64   `json:"zeros"`
	NaN   int64   `json:"nan"`
	Inf   int64   `json:"inf"`
	// FirstNonFinite is the index of the first NaN or infinity.
	FirstNonFinite []int64    `json:"first_nonfinite,omitzero"`
	Histogram      *Histogram `json:"histogram"`
	// Dead says that every element is zero, and Constant that all are one other number.
	Dead     bool     `json:"dead,omitempty"`
	Constant bool     `json:"constant,omitempty"`
	Outlier  *Outlier `json:"outlier,omitempty"`
	// Error says why there are no figures. Damaged tells a failed read from a type that ztfs does not know.
	Error   string `json:"error,omitempty"`
	Damaged bool   `json:"-"`
}

// Histogram is as numpy.histogram returns it.
type Histogram struct {
	Counts []int64  `json:"counts"`
	Edges  []Number `json:"edges"`
}

// Outlier is the value that lies furthest out, and how many standard deviations from the other nonzero values.
type Outlier struct {
	Value      Number `json:"value"`
	Deviations Number `json:"deviations"`
}

const (
	// outlierDeviations is far beyond the tails of trained weights, which commonly reach 10 or 20.
	outlierDeviations = 50
	// outlierCompany is the fewest values whose deviation means something.
	outlierCompany = 16
)

// Measure reads each tensor once, on all cores. A tensor that cannot be read does not stop the rest,
// unless the cause lies outside its data. progress is told how many bytes are done.
func Measure(tensors []*model.Tensor, cache *mmapio.Cache, progress func(done, total int64)) ([]Stats, error) {
	m := &measurer{cache: cache, progress: progress}
	sources := make([]mmapio.Source, len(tensors))
	for i, t := range tensors {
		m.total, sources[i] = m.total+t.Size(), t.Data()
	}
	m.queue = queueFor(sources...)
	mmapio.Prefetch(sources...)
	all := make([]Stats, len(tensors))
	for i, t := range tensors {
		if m.start(t, &all[i]) != nil {
			break
		}
	}
	return all, m.queue.Wait()
}

// queueFor uses all cores unless something is remote. One core outruns a network, and
// fetching runs much further ahead of a single reader than of several that overtake one another.
func queueFor(sources ...mmapio.Source) inorder.Queue {
	if slices.ContainsFunc(sources, mmapio.IsFetched) {
		return inorder.Queue{Limit: 1}
	}
	return inorder.Queue{}
}

type measurer struct {
	cache       *mmapio.Cache
	queue       inorder.Queue
	progress    func(done, total int64)
	done, total int64
}

// tally is what has been seen of a tensor, or of a span of one.
type tally struct {
	reduce.Summary
	firstNonFinite int64
	err            error
}

// add takes in a batch. cell gives the row-major number of one of its values.
func (t *tally) add(batch []float64, cell func(i int) int64) {
	clean := t.NaN+t.Inf == 0
	if t.Add(batch); clean && t.NaN+t.Inf > 0 {
		t.firstNonFinite = cell(slices.IndexFunc(batch, func(v float64) bool { return !reduce.Finite(v) }))
	}
}

// merge takes in the next span.
func (t *tally) merge(span *tally) {
	if t.NaN+t.Inf == 0 {
		t.firstNonFinite = span.firstNonFinite
	}
	if t.Merge(&span.Summary); t.err == nil {
		t.err = span.err
	}
}

// start queues the work on t. Spans merge in order, so the figures do not depend on the number of cores.
func (m *measurer) start(t *model.Tensor, stats *Stats) error {
	var whole tally
	whole.Histogram.Whole = !isFractional(t)
	blank := whole
	elements := t.Elements()
	enqueue := func(share float64, read func(*tally) error) error {
		span := blank
		return m.queue.Go(func() error {
			if span.err = read(&span); span.err != nil && !mmapio.Lasting(span.err) {
				return fmt.Errorf("tensor %q: %w", t.Name, span.err)
			}
			return nil
		}, func() error {
			whole.merge(&span)
			m.progress(m.done+int64(share*float64(t.Size())), m.total)
			return nil
		})
	}
	var err error
	if t.Sparse() {
		err = enqueue(1, func(span *tally) error { return span.addSparse(t, elements, m.cache) })
	} else {
		var plain *model.Tensor
		plain, whole.err = values.Walkable(t, m.cache)
		for first := int64(0); first < elements && whole.err == nil && err == nil; first += spanElements {
			end := first + min(spanElements, elements-first)
			err = enqueue(float64(end)/float64(elements), func(span *tally) error { return span.addRange(plain, first, end) })
		}
	}
	if err != nil {
		return err
	}
	return m.queue.Go(nil, func() error {
		*stats, m.done = whole.describe(t), m.done+t.Size()
		m.progress(m.done, m.total)
		return nil
	})
}

func (t *tally) addRange(plain *model.Tensor, first, end int64) error {
	return values.Walk(plain, first, end, func(first int64, batch []float64) {
		t.add(batch, func(i int) int64 { return first + int64(i) })
	})
}

func (t *tally) addSparse(sparse *model.Tensor, elements int64, cache *mmapio.Cache) error {
	err := values.WalkSparse(sparse, cache, func(cells []int64, batch []float64) {
		t.add(batch, func(i int) int64 { return cells[i] })
	})
	t.AddZeros(elements - t.Count - t.NaN - t.Inf)
	return err
}

func isFractional(t *model.Tensor) bool {
	kind := t.DType().Kind()
	return t.Layout == model.QuantGroup || kind != convert.KindBool && kind != convert.KindInt && kind != convert.KindUint
}

func (t *tally) describe(tensor *model.Tensor) Stats {
	s := Stats{Name: tensor.Name, DType: tensor.DType(), Shape: append([]int64{}, tensor.Shape...)}
	if t.err != nil {
		s.Error, s.Damaged = t.err.Error(), !errors.Is(t.err, errors.ErrUnsupported)
		return s
	}
	s.Zeros, s.NaN, s.Inf = t.Zeros, t.NaN, t.Inf
	if t.NaN+t.Inf > 0 {
		s.FirstNonFinite = indexOf(t.firstNonFinite, tensor.Shape)
	}
	if t.Count == 0 {
		return s
	}
	s.Min, s.Max, s.Mean, s.Std = number(t.Min), number(t.Max), number(t.Mean), number(t.Deviation())
	s.Histogram = &Histogram{Counts: slices.Clone(t.Histogram.Counts())}
	for i := range len(s.Histogram.Counts) + 1 {
		s.Histogram.Edges = append(s.Histogram.Edges, Number(t.Histogram.Edge(i)))
	}
	if t.Min == t.Max && t.NaN+t.Inf == 0 {
		s.Dead, s.Constant = t.Min == 0, t.Min != 0 && t.Count > 1
	}
	if isFractional(tensor) {
		s.Outlier = t.outlier()
	}
	return s
}

// outlier leaves the extreme out of the deviation, which it would swell, and the
// zeros too, beside which every value of a mask or a pruned weight would stand out.
func (t *tally) outlier() *Outlier {
	if t.Count-t.Zeros <= outlierCompany {
		return nil
	}
	nonzero := t.Without(0, t.Zeros)
	var furthest *Outlier
	for _, extreme := range []float64{t.Min, t.Max} {
		rest := nonzero.Without(extreme, 1)
		// The subtractions leave rounding errors, which must not pass for a deviation.
		deviations := Number(math.Abs(extreme-rest.Mean) / max(rest.Deviation(), 1e-6*math.Abs(extreme)))
		if extreme != 0 && deviations > outlierDeviations && (furthest == nil || deviations > furthest.Deviations) {
			furthest = &Outlier{Number(extreme), deviations}
		}
	}
	return furthest
}

// indexOf is numpy.unravel_index.
func indexOf(cell int64, shape []int64) []int64 {
	index := make([]int64, len(shape))
	for axis, length := range slices.Backward(shape) {
		index[axis], cell = cell%length, cell/length
	}
	return index
}
