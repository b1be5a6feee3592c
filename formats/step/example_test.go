package step_test

import (
	"fmt"
	"log"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/mmapio"
)

func ExampleChain_Apply() {
	source := model.New(model.Container{Tensors: []*model.Tensor{
		model.NewTensor("module.weight", convert.Float32, []int64{2, 32}, mmapio.Zeros(256)),
		model.NewTensor("step", convert.Int64, []int64{}, mmapio.Zeros(8)),
	}})
	chain, err := step.Start(source, step.Env{}).Apply(step.Flags{
		"include": {"module.*"}, "rename": {`s/^module\.//`}, "dtype": {"q8_0"},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, t := range chain.Model.Tensors {
		fmt.Println(t.Name, t.DType(), t.Size())
	}
	// Output: weight q8_0 68
}
