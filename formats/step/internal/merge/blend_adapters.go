package merge

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/compute"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// blendAdapters returns the adapter whose update is the weighted sum of the updates of several. The mean of their
// factors has another product, so the factors are put side by side, and the ranks add up.
func blendAdapters(all []Other, env Env) (*model.Model, error) {
	var paths []string
	var first *adapter
	byPath := map[string][]change{}
	for _, other := range all {
		a, err := readBlendable(other)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", other.Source, err)
		}
		if first == nil {
			first = a
		} else if a.config.found != first.config.found {
			return nil, fmt.Errorf("%s was saved by another library than the first adapter; %s", a.Source, mergeInstead)
		}
		for _, m := range a.modules {
			path := strings.Join([]string{m.path, fmt.Sprint(m.tokens)}, " ")
			if byPath[path] == nil {
				paths = append(paths, path)
			}
			byPath[path] = append(byPath[path], change{adapter: a, module: m})
		}
	}
	// diffusers' record of ranks would be false. Without one, it takes each scale to be 1.
	result := first.WithMetadata(first.Metadata.Without(diffusersKey, "ss_network_dim", "ss_network_alpha"))
	if first.config.settings == nil {
		first = &adapter{Other: first.Other}
	}
	var tensors []*model.Tensor
	var ranks model.Metadata
	for _, path := range paths {
		changes := byPath[path]
		if changes[0].saved != nil {
			blended, err := blendSaved(changes, len(all), env)
			if err != nil {
				return nil, err
			}
			tensors = append(tensors, blended)
			continue
		}
		joined, err := joinFactors(changes, first)
		if err != nil {
			return nil, err
		}
		tensors = append(tensors, joined...)
		ranks = append(ranks, model.Entry{Key: changes[0].path, Value: joined[0].Shape[0]})
	}
	return withRanks(result.WithTensors(tensors), first.config.settings, ranks)
}

const mergeInstead = "merge each into the model instead, with --lora W:ADAPTER"

func readBlendable(other Other) (*adapter, error) {
	if !IsAdapter(other.Model) {
		return nil, fmt.Errorf("it is no adapter, as the first model is; %s", mergeInstead)
	}
	a, err := readAdapter(other)
	if err != nil {
		return nil, err
	}
	if isGGUFAdapter(a.Model) {
		return nil, fmt.Errorf("ztfs blends no GGUF adapters; %s", mergeInstead)
	}
	stacked, _ := a.config.settings.Get("target_parameters").([]any)
	isPlain := func(m *module) bool { return m.magnitude == nil && m.bias == nil }
	for _, m := range a.modules {
		if len(stacked) > 0 || !isPlain(m) {
			return nil, fmt.Errorf("ztfs blends no adapter with DoRA, lora_bias or target_parameters; %s", mergeInstead)
		}
	}
	return a, nil
}

func blendSaved(changes []change, adapters int, env Env) (*model.Tensor, error) {
	first := changes[0].saved
	if len(changes) < adapters {
		return nil, fmt.Errorf("only some of the adapters have %q; merge each into the model, and blend the results",
			first.Name)
	}
	var terms []*model.Tensor
	var weights []float64
	for _, c := range changes {
		if !slices.Equal(c.saved.Shape, first.Shape) || !isWideFloat(c.saved) {
			return nil, fmt.Errorf("%s: %w", c.Source, shapeError(c.saved, first))
		}
		terms, weights = append(terms, c.saved), append(weights, c.Weight)
	}
	return weightedSum(terms, weights, env), nil
}

// joinFactors returns one layer's factors, as float32. Their scale is the one that the result's config will give.
func joinFactors(changes []change, result *adapter) ([]*model.Tensor, error) {
	first := changes[0]
	var rank int64
	for _, c := range changes {
		if !slices.Equal(c.down.Shape[1:], first.down.Shape[1:]) || c.up.Shape[0] != first.up.Shape[0] {
			return nil, fmt.Errorf("%s: %w", c.Source, shapeError(c.down, first.down))
		}
		rank += c.down.Shape[0]
	}
	resultScale := float32(result.config.scale(first.path, rank))
	if resultScale == 0 {
		return nil, fmt.Errorf("the first adapter's alpha is 0 for %s; %s", first.path, mergeInstead)
	}
	var downs, ups []mmapio.Source
	for _, c := range changes {
		down, up, err := c.factors()
		if err != nil {
			return nil, err
		}
		downs = append(downs, down.Data())
		ups = append(ups, scaled(transpose(up).Data(), c.readScale, resultScale))
	}
	downShape, upShape := slices.Clone(first.down.Shape), slices.Clone(first.up.Shape)
	downShape[0], upShape[1] = rank, rank
	up := mmapio.FromColumnMajor(mmapio.Join(ups...), 4, upShape[0], rank)
	joined := []*model.Tensor{
		model.NewTensor(first.down.Name, convert.Float32, downShape, mmapio.Join(downs...)),
		model.NewTensor(first.up.Name, convert.Float32, upShape, up),
	}
	if first.alpha != nil {
		alpha := constant(float32(rank) * resultScale)
		joined = append(joined, model.NewTensor(first.alpha.Name, convert.Float32, nil, alpha))
	}
	return joined, nil
}

// scaled multiplies float32 values by a scale, which may have to be read, and divides them by another.
func scaled(values mmapio.Source, readScale func() (float32, error), divisor float32) mmapio.Source {
	readScale = mmapio.Once(readScale)
	return compute.Floats(values.Size()/4, func(dst []float32, first int64, _ *compute.Scratch) error {
		scale, err := readScale()
		if err != nil {
			return err
		}
		err = compute.ReadFloats(values, dst, first)
		for i := range dst {
			dst[i] *= scale / divisor
		}
		return err
	})
}

// withRanks makes an adapter's config name the layers that it now has, with their ranks.
func withRanks(m *model.Model, config, ranks model.Metadata) (*model.Model, error) {
	if config == nil || len(ranks) == 0 {
		return m, nil
	}
	if m.File(peftConfigName) == nil {
		m = m.WithFile(peftConfigName, mmapio.Bytes(model.AppendJSON(nil, config)))
	}
	var layers []any
	for _, entry := range ranks {
		layers = append(layers, entry.Key)
	}
	usual := ranks[0].Value
	others := slices.DeleteFunc(ranks, func(e model.Entry) bool { return e.Value == usual })
	return m.WithSettings(peftConfigName,
		model.Setting{Path: []string{"r"}, Value: usual},
		model.Setting{Path: []string{"rank_pattern"}, Value: others},
		model.Setting{Path: []string{"target_modules"}, Value: layers},
		model.Setting{Path: []string{"layers_to_transform"}}, model.Setting{Path: []string{"layers_pattern"}},
		model.Setting{Path: []string{"exclude_modules"}})
}
