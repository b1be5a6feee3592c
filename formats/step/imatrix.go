package step

import (
	"cmp"
	"fmt"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/imatrix"
	"ztfs/formats/model"
)

// imatrixStep only opens the matrix. --dtype and .as/ use it, on the model as they find it.
var imatrixStep = &Step{
	Flag: "imatrix", Argument: "FILE", Absolute: absoluteSource,
	Help: "quantize so that the error is least where llama-imatrix found that it counts",
	parse: withCompanion(func(m *model.Model, file *model.Companion) error {
		m.Importance = file
		_, err := imatrix.New(file)
		return err
	}),
}

// A weigher finds the importance of each tensor that is quantized in one model.
type weigher struct {
	model *model.Model
	// plain is the type or the mix that was asked for.
	plain convert.DType
	// matrix is nil until it is needed, so that a view of floats never fails for it.
	matrix *imatrix.Matrix
	// err is the first reason why a tensor could not be given its type.
	err error

	weighed   bool
	unweighed []string
}

// importance returns the source of t's importance, or nil if it has none. It reports false if t cannot have the type.
func (w *weigher) importance(t *model.Tensor, to convert.DType) (func() (*convert.Importance, error), bool) {
	_, err := to.Size(t.Shape)
	_, converts := convert.New(t.DType(), to)
	if !to.UsesImportance() || t.DType() == to || len(t.Shape) < 2 || err != nil || !converts {
		return nil, true
	}
	if w.model.Importance != nil && w.matrix == nil && w.err == nil {
		w.matrix, w.err = imatrix.New(w.model.Importance)
		if w.err == nil {
			w.err = w.matrix.Check(w.model)
		}
	}
	switch {
	case w.matrix != nil && w.matrix.Has(t):
		w.weighed = true
		return w.matrix.Importance(t), true
	case gguf.NeedsImportance(t.Name, to, w.plain):
		w.err = cmp.Or(w.err, w.missingError(t, to))
		return nil, false
	case w.matrix != nil && !gguf.IsEmbeddingOrOutput(t.Name):
		w.unweighed = append(w.unweighed, t.Name)
	}
	return nil, true
}

func (w *weigher) missingError(t *model.Tensor, to convert.DType) error {
	if w.matrix != nil {
		return fmt.Errorf("%s has no entry for %q, and %s is of no use without one; give the tensor a larger type, "+
			"as with --dtype '%[2]s=q4_k'", w.model.Importance.Source, t.Name, to)
	}
	return fmt.Errorf("%q would be %s, which is of no use without an importance matrix; make one from some text with "+
		"`ztfs run SOURCE m -- llama-imatrix -m m/.for/llama.cpp/.export/model.gguf -f TEXT -o imatrix.gguf`, "+
		"and give --imatrix imatrix.gguf", t.Name, to)
}

// record returns the result with keys that say whether it was weighed.
func (w *weigher) record(result *model.Model, requantized bool, notices *model.Notices) *model.Model {
	notices.AddAbout("the importance matrix has no entry for these, so they are quantized without it: %s",
		w.unweighed...)
	switch {
	case w.weighed:
		return result.WithMetadata(w.matrix.Record(result.Metadata))
	case requantized:
		return result.WithMetadata(imatrix.WithoutRecord(result.Metadata))
	}
	return result
}
