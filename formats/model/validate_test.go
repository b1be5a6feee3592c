package model

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/mmapio"
)

func tensor(dtype convert.DType, size int64, shape ...int64) *Tensor {
	return NewTensor("t", dtype, shape, mmapio.Zeros(size))
}

func TestValidateTensors(t *testing.T) {
	for _, good := range []*Tensor{
		tensor(convert.Float32, 4), tensor(convert.Float32, 0, 0, 9), tensor(convert.Q8_0, 68, 2, 32),
		tensor(convert.Unknown("7"), 5, 3), tensor(convert.Int8, 0, make([]int64, MaxRank)...),
	} {
		require.NoError(t, (&Container{Tensors: []*Tensor{good}}).Validate())
	}
	for want, bad := range map[string][]*Tensor{
		"appears twice":                    {tensor(convert.Int8, 1), tensor(convert.Int8, 1)},
		"float32 of shape [2, 3] needs 24": {tensor(convert.Float32, 20, 2, 3)},
		"rank 65":                          {tensor(convert.Int8, 0, make([]int64, MaxRank+1)...)},
		"negative":                         {tensor(convert.Unknown("7"), 1, -1, -1)},
		"overflows":                        {tensor(convert.Int8, 0, 1<<32, 1<<32)},
		"block of 32":                      {tensor(convert.Q8_0, 34, 2, 16)},
		"no parts":                         {{Name: "t", Layout: SparseCOO}},
	} {
		err := (&Container{Tensors: bad}).Validate()
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, `tensor "t"`)
	}
}

func TestValidateFiles(t *testing.T) {
	validate := func(names ...string) error {
		var c Container
		for _, name := range names {
			c.Files = append(c.Files, File{Name: name})
		}
		return c.Validate()
	}
	require.NoError(t, validate("config.json", "a/b", "a/c", "..a", "caf\xe9"))
	require.ErrorContains(t, validate("a", "a"), "appears twice")
	require.ErrorContains(t, validate("a/b/c", "a"), "both a file and a folder")
	for _, name := range []string{"", ".", "..", "../a", "a/../b", "/a", "a/", "a//b", "a\x00", strings.Repeat("a", 256), strings.Repeat("a/", MaxNesting) + "a"} {
		require.ErrorContains(t, validate(name), "not a plain relative path", name)
	}
}

func TestSortPartsPutsTheMainPartFirst(t *testing.T) {
	parts := []Part{{Role: "indptr"}, {Role: "values"}, {Role: "indices"}}
	SortParts(parts)
	require.Equal(t, []Part{{Role: "values"}, {Role: "indices"}, {Role: "indptr"}}, parts)
}
