package spelling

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

// unfuseExperts splits what transformers 5 can save as one tensor for all experts. The gate's rows come first.
func (t *translation) unfuseExperts(name string, tensor *model.Tensor) map[string]*model.Tensor {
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

const fusedAttention = "attn_qkv"

// unfuseAttention undoes the --fuse-qkv of llama.cpp's converter, unless transformers fuses them too.
// A tensor of the wrong shape stays as it is, to be reported as unknown.
func (t *translation) unfuseAttention() {
	if slices.ContainsFunc(t.family.modules, func(m module) bool { return strings.HasSuffix(m.gguf, fusedAttention) }) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(t.source)) {
		fused := t.source[name]
		if !strings.Contains(name, "."+fusedAttention+".") || !fused.Plain() || len(fused.Shape) == 0 || fused.Shape[0] != fusedRows(t) {
			continue
		}
		if len(fused.Shape) == 1 {
			fused = t.float32s(fused)
		}
		delete(t.source, name)
		row, first := fused.Size()/fused.Shape[0], int64(0)
		for i, rows := range []int64{queryRows(t), keyRows(t), keyRows(t)} {
			part := strings.Replace(name, fusedAttention, []string{"attn_q", "attn_k", "attn_v"}[i], 1)
			if t.source[part] != nil {
				t.Failf("the tensors %q and %q hold the same weight; drop one with --exclude", name, part)
			}
			shape := append([]int64{rows}, fused.Shape[1:]...)
			t.source[part] = withData(fused, fused.DType(), shape, mmapio.Slice(fused.Data(), first*row, rows*row))
			first += rows
		}
	}
}
