package model_test

import (
	"fmt"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// A tensor is a description and a source of bytes, so describing 4 GiB allocates none.
func ExampleNewTensor() {
	weight := model.NewTensor("weight", convert.Float32, []int64{1 << 15, 1 << 15}, mmapio.Zeros(4<<30))
	container := &model.Container{Tensors: []*model.Tensor{weight}}
	fmt.Println(weight.DType(), weight.Size(), container.Validate())
	// Output: float32 4294967296 <nil>
}
