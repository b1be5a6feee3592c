// Package convert names the element types of tensors and converts between them.
// It works on byte slices and does no I/O.
package convert

import (
	"fmt"
	"math"
	"math/bits"
	"strings"
)

// DType is an element type, under the name that sidecars show.
type DType string

// The types that NumPy, PyTorch and ml_dtypes share.
const (
	Bool           DType = "bool"
	Int8           DType = "int8"
	Int16          DType = "int16"
	Int32          DType = "int32"
	Int64          DType = "int64"
	Uint8          DType = "uint8"
	Uint16         DType = "uint16"
	Uint32         DType = "uint32"
	Uint64         DType = "uint64"
	Float64        DType = "float64"
	Float32        DType = "float32"
	Float16        DType = "float16"
	BFloat16       DType = "bfloat16"
	Float8E4M3FN   DType = "float8_e4m3fn"
	Float8E4M3FNUZ DType = "float8_e4m3fnuz"
	Float8E5M2     DType = "float8_e5m2"
	Float8E5M2FNUZ DType = "float8_e5m2fnuz"
	Float8E8M0FNU  DType = "float8_e8m0fnu"
	Float6E2M3FN   DType = "float6_e2m3fn"
	Float6E3M2FN   DType = "float6_e3m2fn"
	Float4E2M1FN   DType = "float4_e2m1fn"
	Complex64      DType = "complex64"
	Complex128     DType = "complex128"
)

// The block types of ggml.
const (
	Q1_0   DType = "q1_0"
	Q2_0   DType = "q2_0"
	Q4_0   DType = "q4_0"
	Q4_1   DType = "q4_1"
	Q5_0   DType = "q5_0"
	Q5_1   DType = "q5_1"
	Q8_0   DType = "q8_0"
	Q8_1   DType = "q8_1"
	Q2K    DType = "q2_k"
	Q3K    DType = "q3_k"
	Q4K    DType = "q4_k"
	Q5K    DType = "q5_k"
	Q6K    DType = "q6_k"
	Q8K    DType = "q8_k"
	IQ1S   DType = "iq1_s"
	IQ1M   DType = "iq1_m"
	IQ2XXS DType = "iq2_xxs"
	IQ2XS  DType = "iq2_xs"
	IQ2S   DType = "iq2_s"
	IQ3XXS DType = "iq3_xxs"
	IQ3S   DType = "iq3_s"
	IQ4NL  DType = "iq4_nl"
	IQ4XS  DType = "iq4_xs"
	TQ1_0  DType = "tq1_0"
	TQ2_0  DType = "tq2_0"
	MXFP4  DType = "mxfp4"
	NVFP4  DType = "nvfp4"
)

// Kind is a family of types.
type Kind uint8

// The families. A type that ztfs does not know has KindUnknown.
const (
	KindUnknown Kind = iota
	KindBool
	KindInt
	KindUint
	KindFloat
	KindComplex
	KindQuantized
)

// Block is the smallest run of elements that fills whole bytes.
type Block struct {
	Elements int `json:"elements"`
	Bytes    int `json:"bytes"`
}

type traits struct {
	kind  Kind
	block Block
}

var known = map[DType]traits{
	Bool:           {KindBool, Block{1, 1}},
	Int8:           {KindInt, Block{1, 1}},
	Int16:          {KindInt, Block{1, 2}},
	Int32:          {KindInt, Block{1, 4}},
	Int64:          {KindInt, Block{1, 8}},
	Uint8:          {KindUint, Block{1, 1}},
	Uint16:         {KindUint, Block{1, 2}},
	Uint32:         {KindUint, Block{1, 4}},
	Uint64:         {KindUint, Block{1, 8}},
	Float64:        {KindFloat, Block{1, 8}},
	Float32:        {KindFloat, Block{1, 4}},
	Float16:        {KindFloat, Block{1, 2}},
	BFloat16:       {KindFloat, Block{1, 2}},
	Float8E4M3FN:   {KindFloat, Block{1, 1}},
	Float8E4M3FNUZ: {KindFloat, Block{1, 1}},
	Float8E5M2:     {KindFloat, Block{1, 1}},
	Float8E5M2FNUZ: {KindFloat, Block{1, 1}},
	Float8E8M0FNU:  {KindFloat, Block{1, 1}},
	Float6E2M3FN:   {KindFloat, Block{4, 3}},
	Float6E3M2FN:   {KindFloat, Block{4, 3}},
	Float4E2M1FN:   {KindFloat, Block{2, 1}},
	Complex64:      {KindComplex, Block{1, 8}},
	Complex128:     {KindComplex, Block{1, 16}},
	Q1_0:           {KindQuantized, Block{128, 18}},
	Q2_0:           {KindQuantized, Block{64, 18}},
	Q4_0:           {KindQuantized, Block{32, 18}},
	Q4_1:           {KindQuantized, Block{32, 20}},
	Q5_0:           {KindQuantized, Block{32, 22}},
	Q5_1:           {KindQuantized, Block{32, 24}},
	Q8_0:           {KindQuantized, Block{32, 34}},
	Q8_1:           {KindQuantized, Block{32, 36}},
	Q2K:            {KindQuantized, Block{256, 84}},
	Q3K:            {KindQuantized, Block{256, 110}},
	Q4K:            {KindQuantized, Block{256, 144}},
	Q5K:            {KindQuantized, Block{256, 176}},
	Q6K:            {KindQuantized, Block{256, 210}},
	Q8K:            {KindQuantized, Block{256, 292}},
	IQ1S:           {KindQuantized, Block{256, 50}},
	IQ1M:           {KindQuantized, Block{256, 56}},
	IQ2XXS:         {KindQuantized, Block{256, 66}},
	IQ2XS:          {KindQuantized, Block{256, 74}},
	IQ2S:           {KindQuantized, Block{256, 82}},
	IQ3XXS:         {KindQuantized, Block{256, 98}},
	IQ3S:           {KindQuantized, Block{256, 110}},
	IQ4NL:          {KindQuantized, Block{32, 18}},
	IQ4XS:          {KindQuantized, Block{256, 136}},
	TQ1_0:          {KindQuantized, Block{256, 54}},
	TQ2_0:          {KindQuantized, Block{256, 66}},
	MXFP4:          {KindQuantized, Block{32, 17}},
	NVFP4:          {KindQuantized, Block{64, 36}},
}

const unknownPrefix = "unknown:"

// Unknown names a type that ztfs does not know after the format's own id for it.
func Unknown(id string) DType { return DType(unknownPrefix + id) }

// UnknownID undoes [Unknown].
func (t DType) UnknownID() (id string, ok bool) { return strings.CutPrefix(string(t), unknownPrefix) }

// Kind returns the family of t.
func (t DType) Kind() Kind { return known[t].kind }

// Block returns the block of t, which is zero for an unknown type.
func (t DType) Block() Block { return known[t].block }

// Size returns the number of bytes in a tensor of type t with the given shape.
// The rows of a quantized tensor must fill whole blocks. Floats narrower than a
// byte run on across rows, and the last byte may be partly used.
func (t DType) Size(shape []int64) (int64, error) {
	elements, err := Elements(shape)
	if err != nil {
		return 0, err
	}
	if t.Kind() == KindUnknown {
		return 0, fmt.Errorf("the size of a %s element is not known", t)
	}
	perBlock, blockBytes := int64(t.Block().Elements), int64(t.Block().Bytes)
	if t.Kind() == KindQuantized && (len(shape) == 0 || shape[len(shape)-1]%perBlock != 0) {
		return 0, fmt.Errorf("the rows of shape %s are not a multiple of %s's block of %d elements", FormatShape(shape), t, perBlock)
	}
	if elements/perBlock >= math.MaxInt64/blockBytes {
		return 0, fmt.Errorf("shape %s of %s is too large: its size overflows", FormatShape(shape), t)
	}
	return elements/perBlock*blockBytes + (elements%perBlock*blockBytes+perBlock-1)/perBlock, nil
}

// Elements returns the product of shape. Like NumPy, it refuses a shape whose
// other dimensions overflow even if one is zero, so strides never overflow.
func Elements(shape []int64) (int64, error) {
	product, empty := uint64(1), false
	for _, dim := range shape {
		if dim < 0 {
			return 0, fmt.Errorf("shape %s has a negative dimension", FormatShape(shape))
		}
		empty = empty || dim == 0
		high, low := bits.Mul64(product, uint64(max(dim, 1)))
		if high != 0 || low > math.MaxInt64 {
			return 0, fmt.Errorf("shape %s is too large: its size overflows", FormatShape(shape))
		}
		product = low
	}
	if empty {
		return 0, nil
	}
	return int64(product), nil
}

// FormatShape writes a shape as sidecars do.
func FormatShape(shape []int64) string { return strings.ReplaceAll(fmt.Sprint(shape), " ", ", ") }
