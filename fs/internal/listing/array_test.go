package listing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

func array(name, descr, data string) []Change {
	header := fmt.Sprintf("%-117s\n", fmt.Sprintf("{'descr': '%s', 'fortran_order': False, 'shape': (1,), }", descr))
	return put(name+".npy", "\x93NUMPY\x01\x00\x76\x00"+header+data)
}

func TestTheTypeOfAnArray(t *testing.T) {
	const one, brainOne = "\x00\x00\x80\x3f", "\x80\x3f"
	l := New(model.New(model.Container{Tensors: []*model.Tensor{
		modeltest.Random("brain", convert.BFloat16, 1), modeltest.Random("half", convert.Float16, 1), modeltest.Random("fp8", convert.Float8E5M2, 1),
	}}))
	stated := func(name string) []Change { return put(name+".json", `{"dtype": "bfloat16"}`) }
	for _, test := range []struct {
		changes     []Change
		dtype       convert.DType
		data, about string
	}{
		{array("brain", "<V2", brainOne), convert.BFloat16, brainOne, ""},
		{array("fp8", "<f1", "x"), convert.Float8E5M2, "x", ""},
		{append(array("new", "|V2", brainOne), stated("new")...), convert.BFloat16, brainOne, ""},
		{append(array("half", "<f4", one), stated("half")...), convert.BFloat16, brainOne, ""},
		{array("brain", "<f4", one), convert.Float32, one, "from bfloat16 to float32"},
		{array("new", "<V2", brainOne), convert.BFloat16, brainOne, "stored as bfloat16"},
		{array("half", "<V2", brainOne), convert.BFloat16, brainOne, "stored as bfloat16"},
		{array("brain", "|V1", "x"), "", "", "name their type"},
		{append(array("new", "<i4", one), stated("new")...), "", "", "does not convert"},
		{append(array("new", "<f4", one), put("new.json", `{"dtype": "f32", "shape": [2]}`)...), "", "", "of shape [1]"},
	} {
		c, edit := l.Apply(test.changes)
		said := strings.Join(slices.Concat(edit.Problems, edit.All()), "\n")
		assert.Contains(t, said, test.about)
		assert.Equal(t, test.about == "", said == "", said)
		require.Equal(t, test.dtype == "", len(edit.Problems) > 0, said)
		if test.dtype != "" {
			tensor := New(c).tensor(StemOf(test.changes[0].Path))
			assert.Equal(t, test.dtype, tensor.DType())
			assert.Equal(t, test.data, string(modeltest.Bytes(t, tensor.Data())))
		}
	}
}
