package partitioned

import (
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Writer partitions a matrix. It is apart from [Format], since it cannot write an edit of a save back.
var Writer = &model.Format{Name: formatName, Check: check, Layout: layOut}

func check(c *model.Container, options model.Options, report *model.Report) {
	if err := torchsla.CheckSplit(c, options.Partitions); err != nil {
		report.Problemf("%v", err)
		return
	}
	matrix := torchsla.Matrix(c).Tensors[0]
	values := model.NewTensor(matrix.Name, matrix.DType(), []int64{0}, mmapio.Zeros(0))
	safetensors.Format.Check(&model.Container{Tensors: []*model.Tensor{values}}, model.Options{}, report)
}

func layOut(c *model.Container, _ string, options model.Options) ([]model.Output, error) {
	split := mmapio.Once(func() (*torchsla.Split, error) { return torchsla.NewSplit(c, options.Partitions) })
	outputs := []model.Output{{Name: entryFile, Stream: func(w *mmapio.Writer) error {
		s, err := split()
		if err == nil {
			_, err = w.Write(append(model.AppendJSON(nil, s.Metadata(torchsla.Matrix(c).Metadata)), '\n'))
		}
		return err
	}}}
	for rank, name := range fileNames(options.Partitions) {
		outputs = append(outputs, model.Output{Name: name, Stream: func(w *mmapio.Writer) error {
			s, err := split()
			if err != nil {
				return err
			}
			files, err := safetensors.Format.Layout(&model.Container{Tensors: s.Tensors(rank)}, "", model.Options{})
			if err != nil {
				return err
			}
			return files[0].Write(w)
		}})
	}
	return outputs, nil
}
