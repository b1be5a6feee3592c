// Package modeltest holds what the tests of all formats share.
package modeltest

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/mmapiotest"
	"ztfs/mmapio"
)

// Folder is a [model.Folder] in memory.
type Folder map[string][]byte

// Expect implements [model.Folder].
func (Folder) Expect([]string) {}

// Open returns the file of that name.
func (f Folder) Open(name string) (mmapio.Source, error) {
	data, ok := f[name]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	return mmapio.Bytes(data), nil
}

// Read reads the named file of the folder as format, and validates the result.
func (f Folder) Read(t testing.TB, format *model.Format, name string) (*model.Container, error) {
	cache := mmapio.NewCache(32<<20, os.TempDir()) // A spill has no name, and a folder for each input would slow the fuzzer.
	t.Cleanup(func() { require.NoError(t, cache.Close()) })
	c, err := format.Read(model.Input{Name: name, Source: mmapio.Bytes(f[name]), Folder: f, Cache: cache})
	if err != nil {
		return nil, err
	}
	return c, c.Validate()
}

// Read reads data as a lone file of format.
func Read(t testing.TB, format *model.Format, data []byte) (*model.Container, error) {
	return Folder{"model": data}.Read(t, format, "model")
}

// Write returns c as a file of format, which must be able to hold it.
func Write(t testing.TB, format *model.Format, c *model.Container, options model.Options) []byte {
	t.Helper()
	var report model.Report
	format.Check(c, options, &report)
	require.Empty(t, report.Problems)
	data, err := TryWrite(format, c, options)
	require.NoError(t, err)
	return data
}

// TryWrite lays out c as one file of format, unchecked, and returns its bytes.
func TryWrite(format *model.Format, c *model.Container, options model.Options) ([]byte, error) {
	outputs, err := format.Layout(c, "model", options)
	if err != nil {
		return nil, err
	}
	var file mmapiotest.Buffer
	w := mmapio.NewWriter(&file)
	err = errors.Join(outputs[0].Write(w), w.Flush())
	return file.Data, err
}

// Random returns a plain tensor of bytes that are random, but the same for the same name.
func Random(name string, dtype convert.DType, shape ...int64) *model.Tensor {
	size, err := dtype.Size(shape)
	if err != nil {
		panic(err)
	}
	var seed [32]byte
	for i := range len(name) {
		seed[i%len(seed)] += name[i]
	}
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data)
	if dtype == convert.Bool {
		for i := range data {
			data[i] &= 1
		}
	}
	return model.NewTensor(name, dtype, shape, mmapio.Bytes(data))
}

// Bytes returns all of src.
func Bytes(t testing.TB, src mmapio.Source) []byte {
	t.Helper()
	data, err := mmapio.ReadAll(src)
	require.NoError(t, err)
	return data
}

// RequireSameTensors fails unless both lists describe and hold the same tensors, in any order.
func RequireSameTensors(t testing.TB, want, got []*model.Tensor) {
	t.Helper()
	contents := func(tensors []*model.Tensor) map[string][]byte {
		all := map[string][]byte{}
		for _, tensor := range tensors {
			for _, part := range tensor.Parts {
				all[fmt.Sprintf("%q %v %s %s %s", tensor.Name, tensor.Shape, tensor.Layout, part.Role, part.DType)] = Bytes(t, part.Data)
			}
		}
		return all
	}
	require.Equal(t, contents(want), contents(got))
}

// Fuzz feeds format's reader with mutations of the seeds. Whatever it accepts
// must be readable, or fail, without a panic or a short read.
func Fuzz(f *testing.F, format *model.Format, seeds ...[]byte) {
	for _, seed := range seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		format.Detect(data[:min(len(data), model.HeadSize)], mmapio.Bytes(data))
		c, err := Read(t, format, data)
		if err != nil {
			return
		}
		model.AppendJSON(nil, c.Metadata)
		for _, tensor := range c.Tensors {
			model.AppendJSON(nil, tensor.Attributes)
			for _, part := range tensor.Parts {
				probe(t, part.Data)
			}
		}
		for _, file := range c.Files {
			probe(t, file.Data)
		}
	})
}

func probe(t *testing.T, src mmapio.Source) {
	p := make([]byte, min(src.Size(), 1<<16))
	if n, err := src.ReadAt(p, 0); err == nil {
		require.Equal(t, len(p), n)
	}
}
