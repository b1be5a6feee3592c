package inspect

import (
	"cmp"
	"slices"

	"ztfs/formats/model"
	"ztfs/formats/step"
)

// Overview is what the index of a model says of it.
type Overview struct {
	// Family is the architecture's name, if the model gives one.
	Family string `json:"family"`
	// Quantization is the scheme by which several tensors make up one weight. Totals then count packed words and scales.
	Quantization string `json:"quantization,omitempty"`
	Totals
	BitsPerWeight float64 `json:"bits_per_weight"`
	// DTypes has the largest share first.
	DTypes []*Share `json:"dtypes"`
	Groups []*Group `json:"groups"`
	Files  []File   `json:"files"`
}

// Share is the tensors of one type.
type Share struct {
	DType string `json:"dtype"`
	Totals
}

// File is one of the files that come with a model.
type File struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Survey reads no tensor data. Of the model's files it reads only the config.
func Survey(c *model.Model) (Overview, error) {
	o := Overview{DTypes: []*Share{}, Groups: fold(c.Tensors), Files: []File{}}
	shares := map[string]*Share{}
	for _, t := range c.Tensors {
		dtype := TypeName(t)
		if shares[dtype] == nil {
			shares[dtype] = &Share{DType: dtype}
			o.DTypes = append(o.DTypes, shares[dtype])
		}
		shares[dtype].add(t)
		o.add(t)
	}
	slices.SortStableFunc(o.DTypes, func(a, b *Share) int { return cmp.Compare(b.Bytes, a.Bytes) })
	o.BitsPerWeight = o.Totals.BitsPerWeight()
	for _, file := range c.Files {
		o.Files = append(o.Files, File{file.Name, file.Data.Size()})
	}
	config, errConfig := c.Config()
	adapter, errAdapter := c.Settings("adapter_config.json")
	o.Family = cmp.Or(c.Architecture(), config.Text("model_type", "_class_name", "architecture"),
		adapter.Text("peft_type"), c.Metadata.Text("modelspec.architecture"))
	o.Quantization = step.DetectQuantization(c).Method
	return o, cmp.Or(errConfig, errAdapter)
}
