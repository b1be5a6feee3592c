package merge

import (
	"path"
	"slices"
	"strings"
)

// GPT-2's Conv1D layers are stored as [inputs, outputs]. PEFT sees that from each layer's class, and saves one
// fan_in_fan_out: that of the last layer it met. So the setting is the weakest evidence here.
var (
	conv1DFamilies = []string{"gpt2", "openai-gpt", "imagegpt", "clvp", "decision_transformer"}
	conv1DLayers   = []string{".c_attn", ".q_attn", ".c_proj", ".c_fc"}
)

func (m *module) namedAsConv1D() bool { return slices.Contains(conv1DLayers, path.Ext(m.path)) }

// orient finds which of the tensors that get a product are stored transposed.
func (b *base) orient(a *adapter, changes []change) error {
	flag := a.config.flag("fan_in_fan_out")
	// Both are keyed by whether a layer is named as a Conv1D. shown is what the shapes of such layers say.
	present, shown := map[bool]bool{}, map[bool]bool{}
	var square []*change
	for i := range changes {
		c := &changes[i]
		t := b.tensors[c.target]
		c.transposed = c.transposed || c.embedding
		if c.saved != nil || c.embedding || c.parameter != nil {
			continue
		}
		if t == nil || len(t.Shape) != 2 || c.target == b.head.Name {
			continue
		}
		conv1D := c.namedAsConv1D()
		present[conv1D] = true
		if t.Shape[0] == t.Shape[1] {
			square = append(square, c)
			continue
		}
		c.transposed = (conv1D || flag) && t.Shape[0] != c.up.Shape[0]
		shown[conv1D] = c.transposed
	}
	for _, c := range square {
		conv1D, family := c.namedAsConv1D(), b.familyOf(c.target)
		byShapes, isShown := shown[conv1D]
		switch {
		case slices.Contains(conv1DFamilies, family):
			c.transposed = conv1D
		case isShown:
			c.transposed = byShapes
		case !conv1D && (family != "" || present[true]):
			c.transposed = false
		case conv1D && family == "" && present[false]:
			return unsupported("%q is square, and neither a config.json nor a shape tells whether it is transposed",
				c.target)
		default:
			c.transposed = flag
		}
	}
	return nil
}

// familyOf returns the model_type of the part of the model that has a tensor, or "" unless transformers has its code.
func (b *base) familyOf(name string) string {
	if b.config.Get("auto_map") != nil {
		return ""
	}
	part, _, _ := strings.Cut(name, ".")
	if family := b.config.Object(part).Text("model_type"); family != "" {
		return family
	}
	return b.config.Text("model_type")
}
