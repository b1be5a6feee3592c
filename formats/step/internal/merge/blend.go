package merge

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Blend returns m plus the weighted differences of the others from it. Integers stay as m has them.
func Blend(m *model.Model, others []Other, env Env) (*model.Model, error) {
	// As a sum of weighted models, a weight of 1 gives the other exactly, and equal infinities stay.
	weights := []float64{1}
	for _, other := range others {
		weights[0] -= other.Weight
		weights = append(weights, other.Weight)
	}
	if IsAdapter(m) {
		first := Other{Model: m, Source: "the first adapter", Weight: weights[0]}
		return blendAdapters(append([]Other{first}, others...), env)
	}
	b, err := newBase(m, env)
	if err != nil {
		return nil, err
	}
	terms, err := b.termsOfBlend(others)
	if err != nil {
		return nil, err
	}
	blended := slices.Clone(b.Tensors)
	var kept []string
	for i, t := range b.Tensors {
		if isWideFloat(t) {
			blended[i] = weightedSum(terms[i], weights, env)
		} else {
			kept = append(kept, t.Name)
		}
	}
	env.Notices.AddAbout("these are not dense floats, and stay as the first model has them: %s", kept...)
	return b.WithTensors(blended).WithSettings(model.ConfigFile, b.settings...)
}

// termsOfBlend returns, for each of the model's tensors, that tensor and its counterparts in the others.
func (b *base) termsOfBlend(others []Other) ([][]*model.Tensor, error) {
	for _, t := range b.Tensors {
		kind := t.DType().Kind()
		isNarrow := !t.Sparse() && !isWideFloat(t) && (kind == convert.KindFloat || kind == convert.KindQuantized)
		if isNarrow || b.quantized[t.Name] {
			return nil, formatkit.InTensor(t.Name, errQuantized)
		}
	}
	opened := make([]*base, len(others))
	for i, other := range others {
		var err error
		opened[i], err = newBase(other.Model, b.env)
		if err == nil {
			err = b.followHead(opened[i])
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", other.Source, err)
		}
	}
	terms := make([][]*model.Tensor, len(b.Tensors))
	for i, t := range b.Tensors {
		terms[i] = []*model.Tensor{t}
	}
	for k, other := range opened {
		counterparts, err := b.counterpartsIn(other)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", others[k].Source, err)
		}
		for i, t := range counterparts {
			terms[i] = append(terms[i], t)
		}
	}
	return terms, nil
}

// weightedSum returns the first of some tensors of wide floats with the weighted sum of all as its values.
func weightedSum(all []*model.Tensor, allWeights []float64, env Env) *model.Tensor {
	var terms []*model.Tensor
	var weights []float64
	for i, weight := range allWeights {
		if weight != 0 { // Zero times an infinity would be NaN.
			terms, weights = append(terms, all[i]), append(weights, weight)
		}
	}
	count := all[0].Elements()
	if slices.ContainsFunc(all, func(t *model.Tensor) bool { return t.DType() == convert.Float64 }) {
		return withValues(all[0], convert.Float64, sumFloat64s(terms, weights, count), terms, env)
	}
	// A mean of one type cannot overflow and cancels little, so float32 is wide enough for it.
	half, isHalf := halves[all[0].DType()]
	isMixed := slices.ContainsFunc(terms, func(t *model.Tensor) bool { return t.DType() != all[0].DType() })
	if isHalf && slices.Min(weights) > 0 && !isMixed {
		return withValues(all[0], all[0].DType(), sumHalves(half, terms, weights), terms, env)
	}
	sources := make([]mmapio.Source, len(terms))
	for i, t := range terms {
		sources[i], _ = compute.Float32s(t)
	}
	return withValues(all[0], convert.Float32, sumFloat32s(sources, weights, count), terms, env)
}

var halves = map[convert.DType]vector.Half{convert.Float16: vector.Float16, convert.BFloat16: vector.BFloat16}

func sumHalves(half vector.Half, tensors []*model.Tensor, wideWeights []float64) mmapio.Source {
	size, weights := tensors[0].Size(), make([]float32, len(wideWeights))
	for i, weight := range wideWeights {
		weights[i] = float32(weight)
	}
	return mmapio.Units(size, vector.HalfStep, func(dst []byte, first int64) error {
		off, terms := first*vector.HalfStep, make([][]byte, len(tensors))
		for i := range terms[1:] {
			scratch := compute.Scratches.Get().(*compute.Scratch)
			defer compute.Scratches.Put(scratch)
			terms[i+1] = scratch[:]
		}
		for part := range slices.Chunk(dst, compute.ScratchBytes) {
			terms[0] = part
			for i, t := range tensors {
				stored, _ := mmapio.Clip(terms[i][:len(part)], off, size)
				if err := mmapio.ReadFull(t.Data(), stored, off); err != nil {
					return err
				}
			}
			half.Mix(part, terms, weights)
			off += int64(len(part))
		}
		return nil
	})
}

func sumFloat32s(sources []mmapio.Source, weights []float64, count int64) mmapio.Source {
	return compute.Floats(count, func(dst []float32, first int64, _ *compute.Scratch) error {
		terms := make([][]float32, len(sources))
		for i, src := range sources {
			if terms[i] = dst; i > 0 {
				scratch := compute.Scratches.Get().(*compute.Scratch)
				defer compute.Scratches.Put(scratch)
				terms[i] = vector.Floats(scratch[:4*len(dst)])
			}
			if err := compute.ReadFloats(src, terms[i], first); err != nil {
				return err
			}
		}
		vector.Mix(dst, terms, weights)
		return nil
	})
}

func sumFloat64s(terms []*model.Tensor, weights []float64, count int64) mmapio.Source {
	return mmapio.Units(8*count, 8, func(dst []byte, first int64) error {
		scratch := compute.Scratches.Get().(*compute.Scratch)
		defer compute.Scratches.Put(scratch)
		var values, sums [2048]float64
		for part := range slices.Chunk(dst, 8*len(sums)) {
			n := len(part) / 8
			clear(sums[:])
			for k, t := range terms {
				size := t.DType().Block().Bytes
				if err := mmapio.ReadFull(t.Data(), scratch[:n*size], first*int64(size)); err != nil {
					return err
				}
				convert.Widen(t.DType(), values[:n], scratch[:n*size])
				for i, value := range values[:n] {
					sums[i] += float64(weights[k] * value) // The conversion forbids fusing.
				}
			}
			for i, sum := range sums[:n] {
				binary.LittleEndian.PutUint64(part[8*i:], math.Float64bits(sum))
			}
			first += int64(n)
		}
		return nil
	})
}
