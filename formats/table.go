// Package formats finds the format of a container and opens it.
package formats

import (
	"fmt"
	"slices"
	"strings"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/hdf5"
	"ztfs/formats/internal/hpt"
	"ztfs/formats/internal/imatrix"
	"ztfs/formats/internal/locate"
	"ztfs/formats/internal/mtx"
	"ztfs/formats/internal/numpy"
	"ztfs/formats/internal/onnx"
	"ztfs/formats/internal/pytorch"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla/partitioned"
	"ztfs/formats/internal/tsar"
	"ztfs/formats/internal/ztensor"
	"ztfs/formats/model"
)

// table lists the formats in the order of detection. A safetensors file can start
// with any bytes, so it comes before those with a short magic; ONNX has none.
var table = locate.Table{
	gguf.Format,
	ztensor.Format,
	ztensor.Format1,
	hpt.Format,
	safetensors.Format,
	partitioned.Format,
	tsar.Format,
	imatrix.LegacyFormat,
	pytorch.Format,
	pytorch.NemoFormat,
	numpy.Format,
	mtx.Format,
	onnx.Format,
	pytorch.DistributedFormat,
	hdf5.Format,
	pytorch.PickleFormat,
}

// All returns every format.
func All() []*model.Format { return slices.Clone(table) }

// ByName returns the format to write, given its name in any letter case.
func ByName(name string) (*model.Format, error) {
	i := slices.IndexFunc(table, func(f *model.Format) bool { return strings.EqualFold(f.Name, name) })
	switch {
	case i < 0:
		return nil, fmt.Errorf("unknown format %q; ztfs writes %s", name, writable())
	case !table[i].Writable():
		return nil, fmt.Errorf("ztfs only reads the %s format; it writes %s", table[i].Name, writable())
	}
	return table[i], nil
}

// ByExtension returns the format to write, given the path of a new file.
func ByExtension(path string) (*model.Format, error) {
	switch format := table.ByExtension(path); {
	case format == nil:
		return nil, fmt.Errorf("%s: its extension names no format; change it or give --format: ztfs writes %s", path, writable())
	case !format.Writable():
		return nil, fmt.Errorf("%s: ztfs only reads the %s format; it writes %s", path, format.Name, writable())
	default:
		return format, nil
	}
}

// writable lists the formats that can be written, each with its extension.
func writable() string {
	var names []string
	for _, format := range table {
		switch {
		case !format.Writable():
		case len(format.Extensions) == 0:
			names = append(names, format.Name)
		default:
			names = append(names, fmt.Sprintf("%s (%s)", format.Name, format.Extensions[0]))
		}
	}
	return strings.Join(names, ", ")
}
