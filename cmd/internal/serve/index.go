package serve

import (
	"encoding/json"
	"net/http"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/fs"
	"ztfs/mmapio"
)

// array tells the client where to find the values of a tensor.
type array struct {
	Name string `json:"name"`
	// View and Stem make up the paths of its .bin and .json.
	View string `json:"view"`
	Stem string `json:"stem"`
	// DType, Shape and Plain are absent if the view changes the tensor. Its sidecar then describes it.
	DType convert.DType `json:"dtype,omitempty"`
	Shape []int64       `json:"shape,omitzero"`
	Plain *plainBytes   `json:"plain,omitempty"`
	// Digest says that a client which maps all of the tensor must have it checked.
	Digest bool `json:"digest,omitempty"`
}

// plainBytes is a place in a local file that the client may map, if the file is still the same.
type plainBytes struct {
	Path     string `json:"path"`
	Offset   int64  `json:"offset"`
	FileSize int64  `json:"file_size"`
	ModTime  int64  `json:"mod_time_ns"`
}

func (t Tree) index(w http.ResponseWriter, _ *http.Request) error {
	arrays := make([]array, len(t.Model.Tensors))
	for i, tensor := range t.Model.Tensors {
		arrays[i] = describe(tensor)
	}
	metadata := json.RawMessage(model.AppendJSON(nil, t.Model.Metadata))
	return json.NewEncoder(w).Encode(map[string]any{"tensors": arrays, "metadata": metadata, "remote": t.Remote})
}

func describe(t *model.Tensor) array {
	a := array{Name: t.Name, Stem: fs.Stem(t.Name)}
	switch {
	case t.Sparse():
		a.View = ".dense/"
	case !t.Plain() || t.DType().Block().Elements != 1:
		a.View = ".as/float32/"
	default:
		part := t.Parts[0]
		a.DType, a.Shape, a.Plain = t.DType(), append([]int64{}, t.Shape...), locate(mmapio.Unchecked(part.Data))
		_, unguarded := mmapio.Locate(part.Data, 0)
		a.Digest = a.Plain != nil && !unguarded
	}
	return a
}

func locate(data mmapio.Source) *plainBytes {
	extent, isPlain := mmapio.Locate(data, 0)
	if !isPlain || extent.Length < data.Size() {
		return nil
	}
	info := extent.File.Info()
	return &plainBytes{
		Path: extent.File.Path(), Offset: extent.Offset, FileSize: info.Size(), ModTime: info.ModTime().UnixNano(),
	}
}
