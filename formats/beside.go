package formats

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// readBeside is the Beside of a model that was named by its file.
func (m *Opened) readBeside(name string) (mmapio.Source, error) {
	f := m.siblings
	object, err := f.finder.Open(path.Join(f.dir, name))
	if errors.Is(err, fs.ErrPermission) && mmapio.IsRemote(m.Path) {
		// A server may deny what is not there, and a signed address is good for one file only.
		if !slices.ContainsFunc(m.Tensors, func(t *model.Tensor) bool { return dependsOn(t, name) }) {
			return nil, fs.ErrNotExist
		}
		return nil, fmt.Errorf("%w\nwhat the tensors mean may depend on that file: give access to their whole folder, "+
			"or download it", err)
	}
	if err != nil {
		return nil, err
	}
	defer object.Close()
	if err := f.confine(path.Join(f.dir, name)); err != nil {
		return nil, err
	}
	text, err := model.ReadText(path.Base(name), object)
	return mmapio.Bytes(text), err
}

// dependsOn reports whether a settings file could change the values that t stands for.
func dependsOn(t *model.Tensor, file string) bool {
	if file == "adapter_config.json" {
		return strings.Contains(t.Name, "lora_A") || strings.Contains(t.Name, "lora_embedding_A")
	}
	plain := []convert.DType{convert.Float16, convert.BFloat16, convert.Float32, convert.Float64, convert.Int64,
		convert.Bool}
	return !slices.Contains(plain, t.DType()) && t.DType().Kind() != convert.KindQuantized
}
