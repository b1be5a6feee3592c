package quant

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/compute"
	"ztfs/formats/internal/vector"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Most quantizers put a linear layer, of [outputs, inputs], in the place of every module that they
// quantize. But the unquantized model keeps the weights of a Conv1D and of an embedding the other way round.

var (
	conv1DFamilies = strings.Fields("gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp jais btlm")
	conv1DModules  = strings.Fields("c_attn q_attn c_proj c_fc c_fc2")
)

// conv1DLayers says whether the modules that have GPT-2's names are Conv1D, as they are not in StarCoder or Qwen.
type conv1DLayers int

const (
	noConv1D conv1DLayers = iota
	hasConv1D
	mayHaveConv1D
)

func findConv1D(config model.Metadata, tensors []*model.Tensor) conv1DLayers {
	family, decoder := config.Text("model_type"), config.Object("decoder").Text("model_type")
	isAttention := func(t *model.Tensor) bool { return strings.Contains(t.Name, ".c_attn.") }
	switch {
	case slices.Contains(conv1DFamilies, family), slices.Contains(conv1DFamilies, decoder):
		return hasConv1D
	case family == "" && slices.ContainsFunc(tensors, isAttention):
		return mayHaveConv1D
	}
	return noConv1D
}

// asTheModelHasIt returns the weight of a quantizer's linear layer, transposed if that replaced a Conv1D.
func (l *layer) asTheModelHasIt(weight *model.Tensor) (*model.Tensor, error) {
	isMatrix := len(weight.Shape) == 2 && weight.Size() > 0
	if l.conv1D == noConv1D || !isMatrix || !slices.Contains(conv1DModules, leafOf(parentOf(weight.Name))) {
		return weight, nil
	}
	if l.conv1D == mayHaveConv1D {
		return nil, errors.New("it is transposed if it was a Conv1D, as in GPT-2; " +
			"give the model's folder, whose config.json has the model_type")
	}
	rows, columns := weight.Shape[0], weight.Shape[1]
	data := weight.Data()
	if mmapio.Err(data) == nil {
		data = l.transpose(data, rows, columns)
	}
	transposed := model.NewTensor(weight.Name, weight.DType(), []int64{columns, rows}, data)
	transposed.Attributes = weight.Attributes
	return transposed, nil
}

var (
	embeddingName = regexp.MustCompile(`^(embed_tokens.*|wte|word_embeddings|embed_in|tok_embeddings|shared)$`)
	layerNumber   = regexp.MustCompile(`\.\d+\.`)
)

// isEmbedding reports whether the layer is the input embedding, whose tokens were packed as its inputs.
func (l *layer) isEmbedding(inputs, outputs int64) bool {
	module := parentOf(l.codes.Name)
	if embeddingName.MatchString(leafOf(module)) {
		return true
	}
	config := settings{Metadata: l.checkpoint.config}
	vocabulary := max(config.number("vocab_size"), config.object("text_config").number("vocab_size"))
	return inputs == vocabulary && outputs != vocabulary && !layerNumber.MatchString(l.codes.Name)
}

// gptqEmbedding returns the weight as [inputs, outputs], which is the order of the words, zeros and scales.
func (l *layer) gptqEmbedding(g gptqLayer, zeros mmapio.Source, scattered groupIndex) (*model.Tensor, error) {
	factors, err := numbers(g.scales)
	if err != nil {
		return nil, err
	}
	tokens, width := g.tiles.Columns, g.tiles.Rows
	values := compute.Floats(tokens*width, func(x []float32, first int64, scratch *compute.Scratch) error {
		for len(x) > 0 {
			token, column := first/width, first%width
			n := min(int64(len(x)), width-column, compute.Batch/2)
			group, err := groupOf(token, g.tiles.Width, scattered)
			if err != nil {
				return err
			}
			if err := readField(x[:n], l.codes, token*g.bits, g.bits, column, scratch); err != nil {
				return err
			}
			operands := vector.Floats(scratch[:4*n])
			if err := compute.ReadFloats(zeros, operands, group*width+column); err != nil {
				return err
			}
			vector.Subtract.Apply(x[:n], operands, 1)
			if err := compute.ReadFloats(factors, operands, group*width+column); err != nil {
				return err
			}
			vector.Multiply.Apply(x[:n], operands, 1)
			x, first = x[n:], first+n
		}
		return nil
	})
	return l.finish(l.sibling("weight"), []int64{tokens, width}, values), nil
}

// groupOf returns the group of one input.
func groupOf(input, size int64, scattered groupIndex) (int64, error) {
	if scattered == nil {
		return input / size, nil
	}
	index, err := scattered()
	if index == nil || err != nil {
		return input / size, err
	}
	var group [4]byte
	err = mmapio.ReadFull(index, group[:], 4*input)
	return int64(le.Uint32(group[:])), err
}

// readField fills x with one code from each of some columns of a matrix of 32-bit words.
// The codes of a column are a stream that runs down it, and this one starts at the given bit.
func readField(x []float32, words *model.Tensor, bit, bits, column int64, scratch *compute.Scratch) error {
	rowBytes, shift := 4*words.Shape[1], bit%32
	low, high := scratch[:4*len(x)], scratch[4*len(x):8*len(x)]
	at := bit/32*rowBytes + 4*column
	if err := mmapio.ReadFull(words.Data(), low, at); err != nil {
		return err
	}
	if shift+bits > 32 {
		if err := mmapio.ReadFull(words.Data(), high, at+rowBytes); err != nil {
			return err
		}
	}
	for i := range x {
		pair := uint64(le.Uint32(low[4*i:])) | uint64(le.Uint32(high[4*i:]))<<32
		x[i] = float32(int32(pair >> shift & (1<<bits - 1)))
	}
	return nil
}
