package formats

import (
	"ztfs/formats/internal/numpy"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ReadArray reads a .npy file as the tensor with the given name.
func ReadArray(name string, src mmapio.Source) (*model.Tensor, error) {
	return numpy.ReadArray(name, src)
}
