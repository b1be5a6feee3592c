// Package imatrix reads llama.cpp's importance matrices. For each weight, such a
// file has the sum of squares of each input column, over some calibration text.
package imatrix

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

const (
	// An entry is two tensors. Its counts are not needed: only the ratios within an expert
	// matter, and an expert that was never called has only zeros, which count alike.
	sumsSuffix, countsSuffix = ".in_sum2", ".counts"

	typeKey     = "general.type"
	chunksKey   = "imatrix.chunk_count"
	datasetsKey = "imatrix.datasets"
	// recordPrefix starts the keys by which a model says how it was weighed.
	recordPrefix = "quantize.imatrix."
)

// Matrix is an importance matrix, of which only the index has been read.
type Matrix struct {
	source   string
	metadata model.Metadata
	sums     map[string]*model.Tensor // by the name of the weight
}

// New fails if the file is not an importance matrix.
func New(file *model.Companion) (*Matrix, error) {
	m := &Matrix{source: file.Source, metadata: file.Metadata, sums: map[string]*model.Tensor{}}
	for _, t := range file.Tensors {
		if name, ok := strings.CutSuffix(t.Name, sumsSuffix); ok && t.Plain() && t.DType() == convert.Float32 {
			m.sums[name] = t
		}
	}
	if len(m.sums) == 0 {
		return nil, fmt.Errorf("%s is not an importance matrix; give a file that llama-imatrix wrote", file.Source)
	}
	return m, nil
}

// Check fails if the matrix was measured on another model than of.
func (m *Matrix) Check(of *model.Model) error {
	strays := maps.Clone(m.sums)
	for _, t := range of.Tensors {
		sums := m.sums[t.Name]
		delete(strays, t.Name)
		if sums != nil && !m.Has(t) && t.Name != "token_embd.weight" {
			return m.foreign("it has %d values for %q, whose shape is %s",
				sums.Size()/4, t.Name, convert.FormatShape(t.Shape))
		}
	}
	switch {
	case len(strays) == len(m.sums) && of.Architecture() == "":
		return fmt.Errorf("the importance matrix %s names none of this model's tensors, "+
			"since it goes by llama.cpp's names; add --for llama.cpp", m.source)
	case len(strays) > 0 && len(of.Dropped) == 0:
		names := slices.Sorted(maps.Keys(strays))
		return m.foreign("it has entries for tensors that this one lacks (%s)", printable.Some(names))
	}
	return nil
}

func (m *Matrix) foreign(format string, args ...any) error {
	return fmt.Errorf("the importance matrix %s is of another model: %s; measure this one with llama-imatrix",
		m.source, fmt.Sprintf(format, args...))
}

// Has reports whether there is a value for each column of t, and in a stack of experts for each of those.
func (m *Matrix) Has(t *model.Tensor) bool {
	sums := m.sums[t.Name]
	elements := t.Elements()
	return sums != nil && len(t.Shape) >= 2 && elements > 0 && sums.Size()/4 == elements/t.Shape[len(t.Shape)-2]
}

// Importance returns a function that reads, once, the entry that [Matrix.Has] found for t.
func (m *Matrix) Importance(t *model.Tensor) func() (*convert.Importance, error) {
	return mmapio.Once(func() (*convert.Importance, error) {
		data := m.sums[t.Name].Data()
		sums := make([]float32, data.Size()/4)
		if err := binary.Read(mmapio.NewReader(data), le, sums); err != nil {
			return nil, fmt.Errorf("%s: %w", m.source, err)
		}
		if slices.ContainsFunc(sums, func(v float32) bool { return !(v >= 0 && v <= math.MaxFloat32) }) {
			return nil, mmapio.Mark(mmapio.ErrCorrupt, fmt.Errorf("the importance matrix %s has a NaN, an infinity "+
				"or a negative value for %q; measure it again with llama-imatrix", m.source, t.Name))
		}
		rank := len(t.Shape)
		return convert.NewImportance(sums, t.Shape[rank-2], t.Shape[rank-1]), nil
	})
}

// Record returns keys with those by which llama-quantize says that it used the matrix.
// Of paths it gives only the last part, since a model may be published.
func (m *Matrix) Record(keys model.Metadata) model.Metadata {
	keys = WithoutRecord(keys)
	add := func(key string, value any, valueType model.Type) {
		keys = keys.With(model.Entry{Key: recordPrefix + key, Value: value, Type: valueType})
	}
	address, _, _ := strings.Cut(m.source, "?")
	add("file", path.Base(address), "string")
	if datasets, _ := m.metadata.Get(datasetsKey).([]any); len(datasets) > 0 {
		if first, _ := datasets[0].(string); first != "" {
			add("dataset", path.Base(first), "string")
		}
	}
	add("entries_count", int64(len(m.sums)), "uint32")
	if chunks, _ := m.metadata.Get(chunksKey).(int64); chunks > 0 && chunks <= math.MaxUint32 {
		add("chunks_count", chunks, "uint32")
	}
	return keys
}

// WithoutRecord undoes [Matrix.Record].
func WithoutRecord(keys model.Metadata) model.Metadata {
	recorded := func(e model.Entry) bool { return strings.HasPrefix(e.Key, recordPrefix) }
	return slices.DeleteFunc(slices.Clone(keys), recorded)
}
