package quant

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"ztfs/convert"
	"ztfs/formats/model"
)

var scaleTypes = []convert.DType{convert.Float16, convert.BFloat16, convert.Float32}

func up(a, b int) int { return (a + b - 1) / b }

func TestFP8(t *testing.T) {
	for i, c := range []struct {
		settings, scale              string
		rows, columns, height, width int
		shape                        []int64
	}{
		{`{"quant_method": "fp8"}`, "weight_scale", 5, 7, 5, 7, []int64{}},
		{`{"quant_method": "fbgemm_fp8"}`, "weight_scale", 9, 9, 1, 9, nil},
		{`{"quant_method": "fp8"}`, "weight_scale", 3, 40000, 1, 40000, []int64{3}},
		{`{"quant_method": "fp8"}`, "weight_scale", 9, 9, 9, 1, nil},
		{`{"quant_method": "fp8", "weight_block_size": [16, 48]}`, "weight_scale_inv", 300, 250, 16, 48, nil},
		{`{"quant_method": "fp8", "weight_block_size": [128, 128]}`, "scale", 300, 130, 128, 128, nil},
		{`{"quant_method": "modelopt", "quant_algo": "FP8"}`, "weight_scale", 4, 4, 4, 4, []int64{1}},
		{"", "weight_scale_inv", 300, 130, 128, 128, nil},
		{"", "scale_weight", 5, 7, 5, 7, []int64{}},
	} {
		codes, scales := randomScales(c.rows, c.columns), randomScales(up(c.rows, c.height), up(c.columns, c.width))
		requireWeight(t, quantized(c.settings,
			floats("a."+c.scale, scaleTypes[i%3], scales, c.shape...),
			floats("a.weight", []convert.DType{convert.Float8E4M3FN, convert.Float8E5M2}[i%2], codes),
			floats("a.input_scale", convert.Float32, randomScales(1, 1)), text("model.scaled_fp8", ""),
		), "a.weight", newGrid(c.rows, c.columns, func(o, i int) float32 { return codes[o][i] * scales[o/c.height][i/c.width] }))
	}
}

func TestFP8Experts(t *testing.T) {
	codes, exponents := randomScales(3*20, 40), randomCodes(3*2, 3, 7)
	requireWeight(t, quantized(`{"quant_method": "fp8", "weight_block_size": [16, 16]}`,
		floats("experts.up", convert.Float8E4M3FN, codes, 3, 20, 40), integers("experts.up_scale_inv", convert.Uint8, exponents, 3, 2, 3),
	), "experts.up", newGrid(60, 40, func(o, i int) float32 { return codes[o][i] * twoTo(exponents[o/20*2+o%20/16][i/16]-127) }), 3, 20, 40)

	nibbles, exponents := randomCodes(4, 64, 4), randomCodes(4, 2, 7)
	requireWeight(t, quantized(`{"quant_method": "fp8", "weight_block_size": [128, 128]}`,
		integers("a.weight", convert.Int8, packRows(nibbles, 4, 8)), integers("a.scale", convert.Float8E8M0FNU, exponents),
	), "a.weight", newGrid(4, 64, func(o, i int) float32 { return fp4(nibbles[o][i]) * twoTo(exponents[o][i/32]-127) }))
}

type gptqCase struct {
	format                            string
	bits, word, outputs, inputs, size int
	order                             string
}

func (c gptqCase) build() (*model.Model, grid[float32]) {
	size := c.size
	if size < 0 {
		size = c.inputs
	}
	groups, dtype := up(c.inputs, size), convert.DType(fmt.Sprint("int", c.word))
	codes, zeros, scales := randomCodes(c.outputs, c.inputs, c.bits), randomCodes(groups, c.outputs, c.bits), randomScales(groups, c.outputs)
	group := newGrid(1, c.inputs, func(_, i int) int { return i / size })
	if c.order == "shuffled" {
		rand.Shuffle(c.inputs, func(i, j int) { group[0][i], group[0][j] = group[0][j], group[0][i] })
	}
	pack := func(g grid[int]) grid[int] { return packRows(g, c.bits, c.word) }
	if c.format == "gptq_p" {
		pack = func(g grid[int]) grid[int] { return packPlanes(g, c.bits) }
	}
	stored := pack(zeros)
	if c.format == "gptq" && c.bits == 3 {
		stored = pack(newGrid(groups, c.outputs, func(k, o int) int { return (zeros[k][o] + 7) % 8 }))
	} else if c.format == "gptq" {
		whole, ones := stored, pack(newGrid(1, c.word, func(_, _ int) int { return 1 }))[0][0]
		stored = newGrid(groups, len(whole[0]), func(k, j int) int { return whole[k][j] - ones })
	}
	m := quantized(fmt.Sprintf(`{"quant_method": "gptq", "bits": %d, "group_size": %d, "checkpoint_format": %q}`, c.bits, c.size, c.format),
		integers("a.qweight", dtype, pack(codes).transposed()), integers("a.qzeros", dtype, stored), floats("a.scales", scaleTypes[c.bits%3], scales))
	if c.order != "" {
		m.Tensors = append(m.Tensors, integers("a.g_idx", convert.Int32, group, int64(c.inputs)))
	}
	return m, newGrid(c.outputs, c.inputs, func(o, i int) float32 {
		return float32(codes[o][i]-zeros[group[0][i]][o]) * scales[group[0][i]][o]
	})
}

func packPlanes(codes grid[int], bits int) grid[int] {
	words := make(grid[int], len(codes))
	for row := range codes {
		for run := range slices.Chunk(codes[row], 32) {
			low := 0
			for _, width := range map[int][]int{3: {2, 1}, 5: {4, 1}, 6: {4, 2}, 7: {4, 2, 1}}[bits] {
				words[row] = append(words[row], packRows(newGrid(1, 32, func(_, i int) int { return run[i] >> low }), width, 32)[0]...)
				low += width
			}
		}
	}
	return words
}

func TestGPTQ(t *testing.T) {
	cases := []gptqCase{
		{"gptq", 4, 32, 20, 44, 16, "sorted"}, {"gptq", 4, 16, 8, 32, 8, ""}, {"gptq", 2, 8, 8, 32, 8, ""},
		{"gptq", 8, 32, 400, 400, 4, "shuffled"}, {"gptq_v2", 4, 32, 8, 40000, 128, "shuffled"},
	}
	for _, bits := range []int{2, 3, 4, 8} {
		cases = append(cases, gptqCase{"gptq", bits, 32, 32, 96, 64, "shuffled"}, gptqCase{"gptq_v2", bits, 32, 64, 32, -1, "sorted"})
	}
	for _, bits := range []int{3, 5, 6, 7} {
		cases = append(cases, gptqCase{"gptq_p", bits, 32, 32, 64, 32, "sorted"})
	}
	for _, c := range cases {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			m, want := c.build()
			requireWeight(t, m, "a.weight", want)
		})
	}
}

func TestAWQ(t *testing.T) {
	for _, c := range [][3]int{{24, 20, 20}, {520, 640, 128}, {8, 33000, 1000}} {
		outputs, inputs, size := c[0], c[1], c[2]
		codes, zeros, scales := randomCodes(inputs, outputs, 4), randomCodes(inputs/size, outputs, 4), randomScales(inputs/size, outputs)
		interleave := func(g grid[int]) grid[int] {
			return packRows(newGrid(len(g), outputs, func(i, o int) int { return g[i][o&^7+[]int{0, 2, 4, 6, 1, 3, 5, 7}[o%8]] }), 4, 32)
		}
		want := newGrid(outputs, inputs, func(o, i int) float32 { return float32(codes[i][o]-zeros[i/size][o]) * scales[i/size][o] })
		settings := fmt.Sprintf(`{"quant_method": "awq", "bits": 4, "group_size": %d, "version": %%q}`, size)
		requireWeight(t, quantized(fmt.Sprintf(settings, "GEMM"), floats("a.scales", convert.Float16, scales),
			integers("a.qweight", convert.Int32, interleave(codes)), integers("a.qzeros", convert.Int32, interleave(zeros)),
		), "a.weight", want)
		if inputs%8 == 0 {
			padded := newGrid(outputs, up(len(scales), 8)*8, func(o, k int) float32 { return scales[k%len(scales)][o] })
			requireWeight(t, quantized(fmt.Sprintf(settings, "gemv"), floats("a.scales", convert.Float16, padded),
				integers("a.qweight", convert.Int32, packRows(codes.transposed(), 4, 32)), integers("a.qzeros", convert.Int32, packRows(zeros.transposed(), 4, 32)),
			), "a.weight", want)
		}
	}
}

func compressedSettings(groups ...string) string {
	list := ""
	for i, weights := range groups {
		list += fmt.Sprintf(`, "%d": {"weights": {%s}}`, i, weights)
	}
	return `{"quant_method": "compressed-tensors", "config_groups": {"activations": {"weights": null}` + list + `}}`
}

func TestCompressedIntegers(t *testing.T) {
	for bits := 1; bits <= 8; bits++ {
		for _, c := range [][2]int{{96, 32}, {45, 45}, {90, 18}} {
			const experts, rows = 2, 13
			columns, size := c[0], c[1]
			groups := columns / size
			codes, zeros, scales := randomCodes(experts*rows, columns, bits), randomCodes(experts*rows, groups, bits), randomScales(experts*rows, groups)
			packedZeros := slices.Concat(packRows(zeros[:rows].transposed(), bits, 32).transposed(), packRows(zeros[rows:].transposed(), bits, 32).transposed())
			tensors := []*model.Tensor{
				integers("a.weight_packed", convert.Int32, packRows(codes, bits, 32), experts, rows, int64(up(columns*bits, 32))),
				integers("a.weight_shape", convert.Int64, grid[int]{{experts, rows, columns}}, 3),
				floats("a.weight_scale", scaleTypes[bits%3], scales, experts, rows, int64(groups)),
				integers("a.weight_zero_point", convert.Int32, packedZeros, experts, int64(up(rows*bits, 32)), int64(groups)),
			}
			args := fmt.Sprintf(`"type": "int", "num_bits": %d, "group_size": %d, "symmetric": `, bits, size)
			other := fmt.Sprintf(`"type": "int", "num_bits": %d`, bits%8+1)
			requireWeight(t, quantized(compressedSettings(other, args+"false"), tensors...), "a.weight",
				newGrid(experts*rows, columns, func(o, i int) float32 { return float32(codes[o][i]-zeros[o][i/size]) * scales[o][i/size] }), experts, rows, int64(columns))
			requireWeight(t, quantized(compressedSettings(args+"true"), tensors[:3]...), "a.weight",
				newGrid(experts*rows, columns, func(o, i int) float32 { return float32(codes[o][i]-1<<(bits-1)) * scales[o][i/size] }), experts, rows, int64(columns))
		}
	}
}

func TestCompressedBytesInShuffledGroups(t *testing.T) {
	codes, zeros, scales, group := randomCodes(5, 24, 8), randomCodes(5, 4, 8), randomScales(5, 4), randomCodes(1, 24, 2)
	requireWeight(t, quantized(compressedSettings(`"type": "int", "num_bits": 8, "group_size": 6`),
		integers("a.weight", convert.Int8, codes), integers("a.weight_zero_point", convert.Int8, zeros),
		floats("a.weight_scale", convert.Float32, scales), integers("a.weight_g_idx", convert.Int64, group, 24),
	), "a.weight", newGrid(5, 24, func(o, i int) float32 {
		return (float32(int8(codes[o][i])) - float32(int8(zeros[o][group[0][i]]))) * scales[o][group[0][i]]
	}))
}

func TestCompressedButSavedDense(t *testing.T) {
	values := randomScales(2, 4)
	requireWeight(t, quantized(`{"quant_method": "compressed-tensors", "format": "dense", "quantization_status": "frozen"}`,
		floats("a.weight", convert.Float32, values), floats("a.weight_scale", convert.Float32, randomScales(2, 1)),
	), "a.weight", values)
}

func TestNVFP4(t *testing.T) {
	codes, scales, second := randomCodes(6, 48, 4), randomScales(6, 3), grid[float32]{{0.37}}
	packed, stored := packRows(codes, 4, 8), floats("a.weight_scale", convert.Float8E4M3FN, scales)
	requireWeight(t, quantized(compressedSettings(`"type": "float", "num_bits": 4, "group_size": 16, "strategy": "tensor_group"`),
		integers("a.weight_packed", convert.Uint8, packed), stored, floats("a.weight_global_scale", convert.Float32, second, 1),
	), "a.weight", newGrid(6, 48, func(o, i int) float32 { return fp4(codes[o][i]) * (scales[o][i/16] / 0.37) }))
	requireWeight(t, quantized(`{"quant_algo": "NVFP4"}`,
		integers("a.weight", convert.Uint8, packed), stored, floats("a.weight_scale_2", convert.Float32, second, []int64{}...),
	), "a.weight", newGrid(6, 48, func(o, i int) float32 { return fp4(codes[o][i]) * (scales[o][i/16] * 0.37) }))

	// Every byte of a block is 0x38 (a scale of 1) or 0x22 (two codes of 1).
	block := grid[int]{slices.Concat(slices.Repeat([]int{0x38}, 4), slices.Repeat([]int{0x22}, 32))}
	requireWeight(t, quantized("",
		model.NewTensor("a.weight", convert.NVFP4, []int64{1, 64}, integers("", convert.Uint8, block).Data()), floats("a.scale", convert.Float32, second, 1),
	), "a.weight", newGrid(1, 64, func(_, _ int) float32 { return 0.37 }))
}

func TestBitsAndBytes(t *testing.T) {
	const rows, columns, size, outer = 37, 21, 64, 4
	blocks := up(rows*columns, size)
	codes, book, absmax := randomCodes(1, rows*columns+1, 4), randomScales(1, 16), randomScales(1, blocks)
	pairs := newGrid(len(codes[0])/2, 1, func(n, _ int) int { return codes[0][2*n]<<4 | codes[0][2*n+1] })
	state := `{"blocksize": 64, "shape": [37, 21], "nested_blocksize": 4, "nested_offset": 0.1}`
	check := func(helpers ...*model.Tensor) {
		requireWeight(t, quantized("", append(helpers, integers("a.weight", convert.Uint8, pairs),
			floats("a.weight.quant_map", convert.Float32, book), text("a.weight.quant_state.bitsandbytes__nf4", state))...,
		), "a.weight", newGrid(rows, columns, func(o, i int) float32 { return book[0][codes[0][o*columns+i]] * absmax[0][(o*columns+i)/size] }))
	}
	check(floats("a.weight.absmax", convert.Float32, absmax))

	inner, innerBook, outerMax := randomCodes(1, blocks, 8), randomScales(1, 256), randomScales(1, up(blocks, outer))
	absmax = newGrid(1, blocks, func(_, b int) float32 { return float32(innerBook[0][inner[0][b]]*outerMax[0][b/outer]) + 0.1 })
	check(integers("a.weight.absmax", convert.Uint8, inner),
		floats("a.weight.nested_quant_map", convert.Float32, innerBook), floats("a.weight.nested_absmax", convert.Float32, outerMax))

	signed, largest := randomCodes(rows, columns, 8), randomScales(rows, 1)
	requireWeight(t, quantized(`{"load_in_8bit": true}`,
		integers("a.weight", convert.Int8, signed), floats("a.SCB", convert.Float32, largest, rows), text("a.weight_format", "\x00"),
	), "a.weight", newGrid(rows, columns, func(o, i int) float32 { return float32(int8(signed[o][i])) * largest[o][0] * (1.0 / 127) }))
}

func TestMLX(t *testing.T) {
	for _, bits := range []int{2, 3, 4, 5, 6, 8} {
		codes, scales, biases := randomCodes(6, 96, bits), randomScales(6, 3), randomScales(6, 3)
		requireWeight(t, quantized(fmt.Sprintf(`{"bits": 4, "group_size": 64, "a": {"bits": %d, "group_size": 32}}`, bits),
			integers("a.weight", convert.Uint32, packRows(codes, bits, 32), 2, 3, int64(3*bits)),
			floats("a.scales", scaleTypes[bits%3], scales, 2, 3, 3), floats("a.biases", scaleTypes[bits%3], biases, 2, 3, 3),
		), "a.weight", newGrid(6, 96, func(o, i int) float32 { return float32(float32(codes[o][i])*scales[o][i/32]) + biases[o][i/32] }), 2, 3, 96)
	}
}

func TestGPTOSS(t *testing.T) {
	for _, c := range [][3]int{{3, 5, 2}, {2, 700, 13}} {
		experts, rows, groups := c[0], c[1], c[2]
		codes, exponents := randomCodes(experts*rows, 32*groups, 4), randomCodes(experts*rows, groups, 7)
		e, r, g := int64(experts), int64(rows), int64(groups)
		requireWeight(t, quantized(`{"quant_method": "mxfp4"}`,
			integers("up_blocks", convert.Uint8, packRows(codes, 4, 8), e, r, g, 16), integers("up_scales", convert.Uint8, exponents, e, r, g),
		), "up", newGrid(experts*32*groups, rows, func(n, r int) float32 {
			row, i := n/(32*groups)*rows+r, n%(32*groups)
			return fp4(codes[row][i]) * twoTo(exponents[row][i/32]-127)
		}), e, 32*g, r)
	}
}
