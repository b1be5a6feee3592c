package step

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/quant"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Quantization is what a model says of the weights that it keeps as codes and scales.
type Quantization = quant.Quantization

// DetectQuantization reads no tensor data.
func DetectQuantization(m *model.Model) Quantization { return quant.Detect(m) }

// scalesStep is the part of --dequant that every conversion of values needs. It has neither flag nor view.
var scalesStep = &Step{
	parse:     func([]string) (function, error) { return applyAnyScales, nil },
	beforeCut: applyAnyScales,
}

// applyAnyScales leaves a model alone unless it has scales. So integers that have none pass through.
func applyAnyScales(m *model.Model, env Env) (*model.Model, error) {
	if quant.Detect(m).Method == "" {
		return m, nil
	}
	return quant.Apply(m, env.Cache)
}

// TrueValues returns the chain's model with its scales applied. If they cannot
// be, the codes fail to be read with the reason, and other tensors are as they were.
func (chain Chain) TrueValues() *model.Model {
	scaled, err := chain.Then(scalesStep)
	if err == nil {
		return scaled.Model
	}
	codes := quant.Detect(chain.Model).Codes
	return mapTensors(chain.Model, func(t *model.Tensor) *model.Tensor {
		if codes[t] == "" {
			return t
		}
		return model.NewTensor(t.Name, t.DType(), t.Shape, mmapio.Broken(t.Size(), err))
	})
}

// WeightsByCodes returns the weight that each tensor of codes stands for, as [Chain.TrueValues] has it.
func WeightsByCodes(m *model.Model, cache *mmapio.Cache) map[*model.Tensor]*model.Tensor {
	byName := model.ByName(Start(m, Env{Cache: cache}).TrueValues().Tensors)
	weights := map[*model.Tensor]*model.Tensor{}
	for codes, name := range quant.Detect(m).Codes {
		weights[codes] = cmp.Or(byName[name], byName[codes.Name])
	}
	return weights
}

// applyScalesFor applies the scales of m before its types change. A weight that
// already has its new type keeps its scales, and so does a model in which no such weight changes.
func applyScalesFor(m *model.Model, rules typeRules, env Env) (*model.Model, error) {
	q := quant.Detect(m)
	if q.Method == "" {
		return m, nil
	}
	staying, changes, err := rules.effectOn(m, q)
	if err != nil || !changes {
		return m, err
	}
	plain, err := quant.Apply(m, env.Cache)
	if err != nil {
		return nil, err
	}
	plain.Kept = map[string]bool{}
	for _, t := range m.Tensors {
		if m.Kept[t.Name] {
			plain.Kept[cmp.Or(q.Codes[t], t.Name)] = true
		}
	}
	if len(staying) == 0 {
		return plain, nil
	}
	if q.Described {
		first := slices.Min(slices.Collect(maps.Keys(staying)))
		return nil, formatkit.InTensor(first, fmt.Errorf("it would keep its scales where other weights lose theirs, "+
			"which the model's settings cannot say; give --dequant too"))
	}
	for _, t := range m.Tensors {
		if codes := q.Helpers[t]; codes != nil && staying[q.Codes[codes]] != nil {
			staying[q.Codes[codes]] = append(staying[q.Codes[codes]], t)
		}
	}
	var tensors []*model.Tensor
	for _, t := range plain.Tensors {
		if stored := staying[t.Name]; stored != nil {
			tensors = append(tensors, stored...)
		} else {
			tensors = append(tensors, t)
		}
	}
	return plain.WithTensors(tensors), nil
}

// storedWeights gives the tensors that make up each weight, by its name.
type storedWeights map[string][]*model.Tensor

// effectOn returns the codes that already have the type that the rules ask for, and whether other codes are to change.
func (rules typeRules) effectOn(m *model.Model, q Quantization) (staying storedWeights, changes bool, _ error) {
	named := mapTensors(m, func(t *model.Tensor) *model.Tensor {
		return t.WithName(cmp.Or(q.Codes[t], t.Name))
	})
	own, err := rules.ownTypes(named, nil)
	staying = storedWeights{}
	for i, t := range m.Tensors {
		to := cmp.Or(own[named.Tensors[i]], rules.plain)
		switch {
		case q.Codes[t] == "" || to == "" || m.Kept[t.Name]:
		case to == t.DType() && isEncoded(t):
			staying[q.Codes[t]] = []*model.Tensor{t}
		default:
			changes = true
		}
	}
	// Settings with no codes that ztfs can find are either stale or of an unknown scheme. Apply tells which.
	return staying, changes || len(q.Codes) == 0, err
}

// WidenedCodes returns the weights that were codes in before, and are wide floats in after, beside the same scales.
// Such values most likely came from a view that applied those scales, and a loader would apply them again.
func WidenedCodes(before, after *model.Model) (names []string) {
	q := quant.Detect(before)
	if q.Method == "" {
		return nil
	}
	now := model.ByName(after.Tensors)
	for helper, codes := range q.Helpers {
		weight := now[q.Codes[codes]]
		if now[helper.Name] == helper && weight != nil && isWideFloat(weight.DType()) && !isWideFloat(codes.DType()) {
			names = append(names, weight.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func isMinifloat(t convert.DType) bool {
	return t.Kind() == convert.KindFloat && t.Block().Bytes <= t.Block().Elements
}

func isWideFloat(t convert.DType) bool { return t.Kind() == convert.KindFloat && !isMinifloat(t) }
