// Package ztfs reads tensor containers (safetensors, GGUF, ztensor, tsar and
// more) and mounts them as directories. Tensors are decoded and converted as they
// are read, so a model may be far larger than memory.
//
// [Convert] writes a new model. Nothing here changes its source, except to finish
// a pack that a crash interrupted. To edit a model, run the ztfs command.
package ztfs

import (
	"context"
	"fmt"
	"io"
	iofs "io/fs"
	"log"
	"slices"
	"sync"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs"
	"ztfs/mmapio"
)

// Container is an open model. It and its tensors are safe for concurrent use.
type Container struct {
	reader *fs.Reader
	byName func() map[string]*model.Tensor
	// weights has the true values of the tensors that are codes.
	weights func() map[*model.Tensor]*model.Tensor
}

// Open reads the index of a model, whose format is found from its content. source
// is a container, any part of a split GGUF, a *.index.json, or a folder that holds
// one model. If the model is being packed, Open waits for that to end. Notices, and
// the causes of failed reads in a mount, go to the standard logger.
func Open(source string) (*Container, error) {
	v, err := fs.Open(context.Background(), fs.Options{Source: source, Log: log.Default()})
	if err != nil {
		return nil, err
	}
	weights := sync.OnceValue(func() map[*model.Tensor]*model.Tensor {
		return step.WeightsByCodes(v.Model.Model, v.Cache())
	})
	byName := sync.OnceValue(func() map[string]*model.Tensor { return model.ByName(v.Model.Tensors) })
	return &Container{reader: v, weights: weights, byName: byName}, nil
}

// Close releases the model's files. Call it after all reads, and after closing any [Mount].
func (c *Container) Close() error { return c.reader.Close() }

// Tensors returns the tensors in the container's order.
func (c *Container) Tensors() []Tensor {
	tensors := make([]Tensor, len(c.reader.Model.Tensors))
	for i, t := range c.reader.Model.Tensors {
		tensors[i] = Tensor{t, c}
	}
	return tensors
}

// Tensor returns the tensor with the given name. If there is none, the error is [io/fs.ErrNotExist].
func (c *Container) Tensor(name string) (Tensor, error) {
	t := c.byName()[name]
	if t == nil {
		return Tensor{}, fmt.Errorf("%s: tensor %q: %w", c.reader.Source(), name, iofs.ErrNotExist)
	}
	return Tensor{t, c}, nil
}

// File returns any file that a mount would show, views included, such as
// "__metadata__.json" or ".slice/0:8/output.weight.bin". If there is none, the
// error is [io/fs.ErrNotExist].
func (c *Container) File(path string) (*io.SectionReader, error) {
	data, err := c.reader.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.reader.Source(), err)
	}
	return mmapio.NewReader(data), nil
}

// FS returns the tree that a mount would show. As in a mount, views such as ".as/float32" can be
// opened but are not listed. The files implement [io.Seeker] and [io.ReaderAt].
func (c *Container) FS() iofs.FS { return c.reader.FS() }

// Tensor is one tensor of a [Container].
type Tensor struct {
	tensor    *model.Tensor
	container *Container
}

// Name returns the name that the tensor has in its container.
func (t Tensor) Name() string { return t.tensor.Name }

// DType returns the element type as a sidecar names it: "float32", "bfloat16", "q4_k".
func (t Tensor) DType() string { return string(t.tensor.DType()) }

// Shape returns the dimensions in NumPy's order.
func (t Tensor) Shape() []int64 { return slices.Clone(t.tensor.Shape) }

// Data returns the tensor's bytes: decoded, little-endian and row-major. It fails
// for a tensor of several parts, such as a sparse one: use [Tensor.As] or [Container.File].
func (t Tensor) Data() (*io.SectionReader, error) {
	err := mmapio.Err(t.tensor.Data())
	if !t.tensor.Plain() {
		err = fmt.Errorf("its %s layout has several parts", t.tensor.Layout)
	}
	if err != nil {
		return nil, fmt.Errorf("tensor %q: %w", t.Name(), err)
	}
	return mmapio.NewReader(t.tensor.Data()), nil
}

// As returns the tensor, dense, with its values converted to dtype as in the view
// .as/. Of a quantized weight's codes it gives the weight, with its scales applied.
// Unlike the view, it fails for a tensor that cannot be converted, such as one of integers.
func (t Tensor) As(dtype string) (Tensor, error) {
	target, err := step.ParseTarget(dtype)
	if err != nil {
		return Tensor{}, err
	}
	source := t.tensor
	if weight := t.container.weights()[source]; weight != nil {
		source = weight
	}
	if err := mmapio.Err(source.Data()); err != nil {
		return Tensor{}, err
	}
	alone := step.Dense(model.Of(source), t.container.reader.Cache())
	converted := step.As(alone, target, step.Env{}).Tensors[0]
	if !converted.Plain() || converted.DType() != target {
		return Tensor{}, fmt.Errorf("tensor %q: %s of shape %v does not convert to %s", t.Name(), t.DType(), t.Shape(), target)
	}
	return Tensor{converted, t.container}, nil
}
