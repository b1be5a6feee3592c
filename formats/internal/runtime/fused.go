package runtime

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Either side may store as one tensor what a family declares as several.

var fusedExperts = regexp.MustCompile(`^(.*\.experts)\.(gate_up|down)_proj(\.weight)?$`)

// unfuse splits what transformers 5 can save as one tensor for all experts. The gate's rows come first.
func (t *translation) unfuse(name string, tensor *model.Tensor) map[string]*model.Tensor {
	match := fusedExperts.FindStringSubmatch(name)
	if match == nil || t.family.expertNames == nil || !tensor.Plain() || len(tensor.Shape) != 3 || tensor.Shape[0] != experts(t) ||
		tensor.Shape[0] > maxExperts {
		return map[string]*model.Tensor{name: tensor}
	}
	parts := t.family.expertNames[2:]
	if match[2] == "gate_up" {
		parts = t.family.expertNames[:2]
	}
	pieces := map[string]*model.Tensor{}
	for i, piece := range split(tensor, tensor.Shape[0]*int64(len(parts))) {
		pieces[match[1]+"."+strconv.Itoa(i/len(parts))+"."+parts[i%len(parts)]+".weight"] = piece
	}
	return pieces
}

// A share is the rows of a fused tensor that one module has.
type share struct {
	name string
	rows size
}

// fusedInGGUF holds what llama.cpp's converter joins if given --fuse-qkv or --fuse-gate-up-exps.
var fusedInGGUF = map[string][]share{
	"attn_qkv":         {{"attn_q", queryRows}, {"attn_k", keyRows}, {"attn_v", keyRows}},
	"ffn_gate_up_exps": {{"ffn_gate_exps", expertInner}, {"ffn_up_exps", expertInner}},
}

// unfuseGGUF replaces the fused tensors that the family does not declare by their shares.
func (t *translation) unfuseGGUF() {
	for _, name := range slices.Sorted(maps.Keys(t.source)) {
		words := strings.Split(name, ".")
		if len(words) != 4 || fusedInGGUF[words[2]] == nil {
			continue
		}
		declared := func(m module) bool { return m.gguf == "blk.#."+words[2] }
		if !slices.ContainsFunc(t.family.modules, declared) {
			t.divide(t.source[name], words[2])
		}
	}
}

// divide leaves a tensor of the wrong shape as it is, to be reported as unknown.
func (t *translation) divide(tensor *model.Tensor, module string) {
	var rows int64
	for _, s := range fusedInGGUF[module] {
		rows += s.rows(t)
	}
	axis, matrices := 0, int64(1)
	if len(tensor.Shape) == 3 {
		axis, matrices = 1, tensor.Shape[0]
	}
	quantizedVector := len(tensor.Shape) == 1 && tensor.DType().Block().Elements > 1
	if !tensor.Plain() || quantizedVector || len(tensor.Shape) == 0 || tensor.Shape[axis] != rows || tensor.Size() == 0 {
		return
	}
	delete(t.source, tensor.Name)
	row, first := tensor.Size()/matrices/rows, int64(0)
	for _, s := range fusedInGGUF[module] {
		name, shape := strings.Replace(tensor.Name, module, s.name, 1), slices.Clone(tensor.Shape)
		if t.source[name] != nil {
			t.Failf("the tensors %q and %q hold the same weight; drop one with --exclude", tensor.Name, name)
		}
		shape[axis] = s.rows(t)
		data := mmapio.Strided(tensor.Data(), first*row, int(shape[axis]*row), []int64{matrices}, []int64{rows * row})
		t.source[name], first = renamed(withData(tensor, tensor.DType(), shape, data), name), first+shape[axis]
	}
}
