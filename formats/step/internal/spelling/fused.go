package spelling

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
)

// Either side may store as one tensor what a family declares as several.

var (
	// fusedExperts are how transformers 5 can save all of a layer's experts. The gate's rows come first.
	fusedExperts = regexp.MustCompile(`^(.*)\.experts\.(gate_up|up|down)_proj(\.weight)?$`)
	// mlxExperts are how MLX does.
	mlxExperts = regexp.MustCompile(`^(.*)\.switch_mlp\.(gate|up|down)_proj\.weight$`)
)

// expertModule returns the module of an expert's "gate", "up" or "down", if transformers stores experts apart.
func (f *family) expertModule(role string) (module, bool) {
	i := slices.IndexFunc(f.modules, func(m module) bool {
		return strings.Contains(m.torch, "*") && strings.HasSuffix(m.gguf, "_"+role+"_exps")
	})
	if i < 0 {
		return module{}, false
	}
	return f.modules[i], true
}

// unstackExperts returns the tensor under its name, or, if it is a stack, each expert's part under that expert's.
func (t *translation) unstackExperts(name string, tensor *model.Tensor) map[string]*model.Tensor {
	whole := map[string]*model.Tensor{name: tensor}
	if !tensor.Plain() || len(tensor.Shape) != 3 || tensor.Size() == 0 {
		return whole
	}
	match := fusedExperts.FindStringSubmatch(name)
	if match == nil && !t.checking { // transformers does not know MLX's names.
		match = mlxExperts.FindStringSubmatch(name)
	}
	if match == nil {
		return whole
	}
	roles := strings.Split(match[2], "_")
	first, apart := t.family.expertModule(roles[0])
	if !apart || tensor.Shape[0] != experts(t) {
		return whole
	}
	count, shape := int64(len(roles)), lengths(t, first.shape)
	shape = []int64{experts(t), count * shape[0], shape[1]}
	// Qwen3-VL was published with its stacks transposed, and transformers too tells that by the shape.
	if tensor.Shape[1] != shape[1] && slices.Equal(tensor.Shape[1:], []int64{shape[2], shape[1]}) {
		tensor = t.reshaped(t.swap(tensor, shape[2], shape[1], 1), shape)
	}
	if tensor.Shape[1]%count != 0 {
		return whole
	}
	pieces := map[string]*model.Tensor{}
	for i, piece := range unstack(tensor, shape[0]*count) {
		m, _ := t.family.expertModule(roles[i%len(roles)])
		_, end, _ := strings.Cut(m.torch, "*")
		pieces[match[1]+".experts."+strconv.Itoa(i/len(roles))+end+".weight"] = piece
	}
	return pieces
}

// loadableExperts cuts one of MLX's stacks into the tensors that transformers looks for.
func (t *translation) loadableExperts(stack *model.Tensor) []*model.Tensor {
	own := check(t.model)
	if err := own.readSettings(); err != nil {
		t.Failf("transformers does not know MLX's name %q, and ztfs cannot give it another: %w", stack.Name, err)
		return nil
	}
	match := mlxExperts.FindStringSubmatch(stack.Name)
	m, apart := own.family.expertModule(match[2])
	if !apart || !stack.Plain() || len(stack.Shape) != 3 || stack.Shape[0] != experts(own) ||
		stack.Shape[0] > maxExperts {
		t.Failf("tensor %q is not a stack of the experts that config.json describes; get the model again", stack.Name)
		return nil
	}
	_, end, _ := strings.Cut(m.torch, "*")
	pieces := unstack(stack, stack.Shape[0])
	for i, piece := range pieces {
		piece.Name = match[1] + ".experts." + strconv.Itoa(i) + end + ".weight"
	}
	return pieces
}

// fusions are the tensors that llama.cpp's converter may join by rows, each after its parts.
var fusions = [][]string{
	{"attn_q", "attn_k", "attn_v", "attn_qkv"},
	{"attn_qkv", "attn_gate", "attn_qkv_gate"},
	{"ssm_beta", "ssm_alpha", "ssm_beta_alpha"},
	{"ffn_gate_exps", "ffn_up_exps", "ffn_gate_up_exps"},
}

// unfuse cuts the GGUF's joined tensors into those that the slots ask for.
// One of the wrong shape stays as it is, to be reported as unknown.
func (t *translation) unfuse(slots []slot) {
	wanted := map[string][]int64{}
	for _, s := range slots {
		for _, p := range s.places() {
			wanted[p.name] = p.shape
		}
	}
	for _, fused := range t.model.Tensors {
		for _, fusion := range fusions {
			last := len(fusion) - 1
			before, suffix, found := strings.Cut(fused.Name, "."+fusion[last]+".")
			if !found || wanted[fused.Name] != nil || !isWeight(fused) {
				continue
			}
			var parts []place
			for _, part := range fusion[:last] {
				name := before + "." + part + "." + suffix
				parts = append(parts, place{name, wanted[name]})
			}
			t.unfuseInto(fused, parts)
		}
	}
}

func (t *translation) unfuseInto(fused *model.Tensor, parts []place) {
	var shapes [][]int64
	for _, p := range parts {
		if p.shape == nil {
			return
		}
		shapes = append(shapes, p.shape)
	}
	// A stack of experts is joined within each of them.
	axis := max(len(shapes[0])-2, 0)
	whole := slices.Clone(shapes[0])
	for _, shape := range shapes[1:] {
		whole[axis] += shape[axis]
	}
	if !slices.Equal(fused.Shape, whole) {
		return
	}
	delete(t.source, fused.Name)
	for i, piece := range t.deal(fused, elements(whole[:axis]), shapes) {
		if t.source[parts[i].name] != nil {
			t.Failf("the tensors %q and %q hold the same weight; drop one with --exclude", fused.Name, parts[i].name)
		}
		t.source[parts[i].name] = t.reshaped(piece, shapes[i])
	}
}
