package quant

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
)

// torchaoKeys are all harmless: each weight has its own class and attributes in the metadata.
const torchaoKeys keys = `quant_type quant_type_kwargs include_input_output_embeddings untie_embedding_weights`

// torchaoAttributes are those of all the classes that ztfs reads. Only the first two bear on the values.
const torchaoAttributes keys = `block_size is_swizzled_scales dtype orig_dtype target_dtype elem_dtype reduce_range
	mm_config kernel_preference use_triton_kernel act_quant_kwargs activation_quantization`

// torchaoNames is the key of a safetensors file that lists the tensors which torchao has described.
const torchaoNames = "tensor_names"

// pickledTorchao finds the class in the call that would rebuild a tensor saved by torch.save.
var pickledTorchao = regexp.MustCompile(`^torch\._\w+\.\w+\(.*?"torchao\.[\w.]*?(\w+)\\*"`)

// torchaoWeight returns the name of the weight that has the given codes. Those
// are M._weight_qdata in a safetensors file, and M.weight.qdata in PyTorch's.
func torchaoWeight(codes string) (name string, ok bool) {
	if name, ok := strings.CutSuffix(codes, ".qdata"); ok {
		return name, true
	}
	leaf, hasPrefix := strings.CutPrefix(leafOf(codes), "_")
	leaf, hasSuffix := strings.CutSuffix(leaf, "_qdata")
	return moduleOf(codes) + leaf, hasPrefix && hasSuffix
}

// torchaoClass returns the class of the pickled or described tensor that a key of the metadata holds, or "".
func torchaoClass(value any) string {
	text, _ := value.(string)
	if match := pickledTorchao.FindStringSubmatch(text); match != nil {
		return match[1]
	}
	if strings.HasPrefix(text, `{"_type"`) {
		return parseObject(text).Text("_type")
	}
	return ""
}

// torchao reads the tensor classes whose layout does not depend on a GPU's kernel.
func torchao(l *layer) (*model.Tensor, error) {
	name, isCodes := torchaoWeight(l.codes.Name)
	if !isCodes {
		return nil, l.refuseOtherTorchao()
	}
	class, attributes := torchaoClass(l.metadata[name]), l.torchaoAttributes(name)
	isMicroscaled := class == "NVFP4Tensor" || class == "MXTensor"
	if !isMicroscaled && class != "Float8Tensor" && class != "Int8Tensor" && class != "IntxUnpackedToInt8Tensor" {
		return nil, unknownTorchao(cmp.Or(class, "tensors without their metadata"))
	}
	if err := attributes.only(torchaoAttributes); err != nil {
		return nil, unsupported("torchao: %w", err)
	}
	helper := func(role string) string { return strings.TrimSuffix(l.codes.Name, "qdata") + role }
	scale, err := l.need(helper("scale"))
	if err != nil {
		return nil, err
	}
	l.take(helper("act_quant_scale"))
	l.take(helper("act_quant_zero_point"))
	l.take(helper("act_per_tensor_scale"))

	var values *model.Tensor
	if isMicroscaled {
		values, err = l.torchaoMicroscaled(attributes, scale, l.take(helper("per_tensor_scale")))
	} else {
		values, err = l.torchaoAffine(attributes.shape("block_size"), scale, l.take(helper("zero_point")))
	}
	if err != nil {
		return nil, err
	}
	// SmoothQuant and AWQ multiply the inputs by this, which a plain model needs done to the weight's columns.
	if smoothing := l.take(helper("act_pre_scale")); smoothing != nil {
		err = l.thenByColumn(vector.Multiply, smoothing, values.Shape)
	}
	return l.finish(name, values.Shape, values.Data()), err
}

func unknownTorchao(class string) error { return unsupported("ztfs cannot read torchao's %s", class) }

// refuseOtherTorchao names the class that a tensor is a member of, if that has no qdata.
func (l *layer) refuseOtherTorchao() error {
	for name := parentOf(l.codes.Name); name != "" && len(l.metadata) > 0; name = parentOf(name) {
		if class := torchaoClass(l.metadata[name]); class != "" && l.tensors[name+".qdata"] == nil {
			return unknownTorchao(class)
		}
	}
	return nil
}

func (l *layer) torchaoAttributes(name string) settings {
	if described := parseObject(l.metadata[name]); described != nil {
		return settings{Metadata: described.Object("_data")}
	}
	var attributes settings
	for _, entry := range l.model.Metadata {
		if key, ok := strings.CutPrefix(entry.Key, name); ok && strings.HasPrefix(key, ".") {
			key, _, _ = strings.Cut(key[1:], ".")
			attributes.Metadata = attributes.With(model.Entry{Key: key, Value: entry.Value})
		}
	}
	return attributes
}

// torchaoAffine returns the values of the codes, and adds the operations of (code - zero) * scale.
func (l *layer) torchaoAffine(sides []int64, scale, zeros *model.Tensor) (*model.Tensor, error) {
	t := l.codes
	var blocks []block
	if last := len(sides) - 1; last > 0 {
		blocks = append(blocks, block{sides[last-1], sides[last]})
	}
	values, err := numbers(t)
	if err == nil && zeros != nil {
		err = l.then(vector.Subtract, zeros, t.Shape, blocks...)
	}
	err = cmp.Or(err, l.then(vector.Multiply, scale, t.Shape, blocks...))
	return model.NewTensor(t.Name, convert.Float32, t.Shape, values), err
}

// torchaoMicroscaled is torchaoAffine for FP4 pairs or FP8, with a scale for every few columns.
func (l *layer) torchaoMicroscaled(attributes settings, scales, second *model.Tensor) (*model.Tensor, error) {
	if element := string(model.AppendJSON(nil, attributes.Get("elem_dtype"))); strings.Contains(element, "fp6") {
		return nil, unknownTorchao("FP6")
	}
	values, err := narrowFloats(l.codes, e2m1)
	if err != nil {
		return nil, err
	}
	b := block{1, attributes.number("block_size")}
	if attributes.Get("is_swizzled_scales") == true {
		scales, err = l.unswizzle(scales, values.Shape, b.width)
	}
	if err == nil && second != nil {
		scales, err = combine(scales, vector.Multiply, second)
	}
	if err != nil {
		return nil, err
	}
	return values, l.then(vector.Multiply, bytesAs(convert.Float8E8M0FNU, scales), values.Shape, b)
}

// withoutTorchao removes what would make torchao look for the parts of its tensors.
func withoutTorchao(metadata model.Metadata) model.Metadata {
	described := map[string]bool{}
	for _, entry := range metadata {
		if torchaoClass(entry.Value) != "" {
			described[entry.Key] = true
		}
	}
	if len(described) == 0 {
		return metadata
	}
	return slices.DeleteFunc(slices.Clone(metadata), func(e model.Entry) bool {
		name := e.Key
		for name != "" && !described[name] {
			name = parentOf(name)
		}
		return name != "" || e.Key == torchaoNames
	})
}
