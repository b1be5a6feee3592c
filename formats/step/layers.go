package step

import (
	"fmt"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
)

var layersStep = &Step{
	Flag: "layers", View: ".layers", Argument: "SPEC", Example: "0:4",
	Help: "keep, repeat or reorder layers, as in 0:26 or 0:16,8:24",
	parse: func(arguments []string) (function, error) {
		ranges, err := parseLayers(arguments[0])
		if err != nil {
			return nil, err
		}
		return func(m *model.Model, _ Env) (*model.Model, error) { return spelling.PickLayers(m, ranges.of) }, nil
	},
}

// layerRange runs up to, but not including, end. An end of -1 is the model's.
type layerRange struct{ first, end int }

type layerRanges []layerRange

func parseLayers(spec string) (ranges layerRanges, err error) {
	for item := range strings.SplitSeq(spec, ",") {
		r, ok := parseLayerRange(strings.TrimSpace(item))
		if !ok {
			return nil, fmt.Errorf("%q names no layers; give a number or FIRST:END, counting from 0 and without END, "+
				"as in 0:16,8:24", item)
		}
		ranges = append(ranges, r)
	}
	return ranges, nil
}

func parseLayerRange(text string) (r layerRange, ok bool) {
	ok = text != ""
	number := func(digits string, otherwise int) int {
		if digits == "" {
			return otherwise
		}
		n, err := strconv.ParseUint(digits, 10, 30)
		ok = ok && err == nil
		return int(n)
	}
	first, end, isRange := strings.Cut(text, ":")
	r = layerRange{number(first, 0), number(end, -1)}
	if !isRange {
		r.end = r.first + 1
	}
	return r, ok && (r.end < 0 || r.first < r.end)
}

// of returns the layers that the ranges pick from a model that has count.
func (ranges layerRanges) of(count int) (layers []int, err error) {
	for _, r := range ranges {
		if r.end < 0 {
			r.end = count
		}
		if r.first >= count || r.end > count {
			return nil, fmt.Errorf("the model has no layer %d; its layers are 0:%d", max(r.first, r.end-1), count)
		}
		for layer := r.first; layer < r.end; layer++ {
			layers = append(layers, layer)
		}
		if len(layers) > spelling.MaxLayers {
			return nil, fmt.Errorf("that makes over %d layers, which is the limit", spelling.MaxLayers)
		}
	}
	return layers, nil
}
