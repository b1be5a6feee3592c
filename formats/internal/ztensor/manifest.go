package ztensor

import (
	"fmt"
	"slices"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// container gathers what a manifest held.
func (g generation) container(tensors []*model.Tensor, encodedAttributes item) (c *model.Container, err error) {
	attributes := storedAttributes{g, encodedAttributes}
	c = &model.Container{Tensors: tensors, Origin: model.Origin{Format: string(g), Native: attributes}}
	for _, t := range tensors {
		if slices.ContainsFunc(t.Parts, func(p model.Part) bool { return p.Stored.Encoding == zstdCodec }) {
			c.Origin.Compression.Codec = zstdCodec
		}
	}
	c.Metadata, err = attributes.decode()
	return c, err
}

// readObjects reads each entry of a manifest's map of objects.
func readObjects(objects item, read func(name string, object item) (*model.Tensor, error)) (tensors []*model.Tensor, err error) {
	if err := checkTensorCount(objects); err != nil {
		return nil, err
	}
	err = objects.named("object", func(name string, object item) error {
		t, err := read(name, object)
		tensors = append(tensors, t)
		return inTensor(name, err)
	})
	return tensors, err
}

// checkTensorCount refuses an array or a map of too many before they take up memory.
func checkTensorCount(tensors item) error {
	if !tensors.is(majorArray) && !tensors.is(majorMap) {
		return nil
	}
	count, _ := tensors.head()
	if tensors[0]&0x1f == indefinite {
		count = 0
		_ = tensors.elements(func(item) error { count++; return nil }) // The manifest is well-formed.
		if tensors.is(majorMap) {
			count /= 2
		}
	}
	if count > model.MaxTensors {
		return fmt.Errorf("its %d tensors exceed the limit of %d", count, model.MaxTensors)
	}
	return nil
}

// readManifest returns length bytes of src at offset, if they lie between the magic and end.
func readManifest(src mmapio.Source, offset, length uint64, end int64) ([]byte, error) {
	if length > uint64(end) || offset < magicSize || offset > uint64(end)-length {
		return nil, fmt.Errorf("the file is cut off or its footer is damaged: a manifest of %d bytes does not fit in its %d; download or copy it again", length, src.Size())
	}
	if length > model.MaxIndexBytes {
		return nil, fmt.Errorf("its manifest of %d bytes exceeds the limit of %d", length, model.MaxIndexBytes)
	}
	return mmapio.ReadAll(mmapio.Slice(src, int64(offset), int64(length)))
}

func damagedManifest(cause error) error {
	return fmt.Errorf("its manifest is damaged (%w); download or copy the file again", cause)
}

func damagedEntry(cause error) error {
	return fmt.Errorf("its entry in the manifest is malformed (%w)", cause)
}

// inTensor completes the error, if any, that refused a tensor's entry.
func inTensor(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("tensor %.200q: %w; export the model again", name, err)
}

// encodeObjects returns a manifest's map of objects, given the entry of each.
func encodeObjects(entries []objectEntry) item {
	out := appendHead(nil, majorMap, uint64(len(entries)))
	for _, entry := range entries {
		out = append(appendText(out, entry.name), entry.object...)
	}
	return out
}

type objectEntry struct {
	name   string
	object item
}

func unsignedShape(shape []int64) []uint64 {
	dims := make([]uint64, len(shape))
	for i, dim := range shape {
		dims[i] = uint64(dim)
	}
	return dims
}

// encodeManifest returns a manifest that readers will accept the size of.
func encodeManifest(manifest any) ([]byte, error) {
	encoded, err := encoding.Marshal(manifest)
	if err == nil && len(encoded) > model.MaxIndexBytes {
		err = fmt.Errorf("a manifest of %d bytes exceeds the limit of %d; remove tensors or metadata", len(encoded), model.MaxIndexBytes)
	}
	return encoded, err
}

// writeObjects has write store each tensor's parts and describe it, and encodes the descriptions.
func writeObjects(tensors []*model.Tensor, write func(*model.Tensor) (any, error)) ([]objectEntry, error) {
	entries := make([]objectEntry, len(tensors))
	for i, t := range tensors {
		object, err := write(t)
		if err == nil {
			entries[i].name = t.Name
			entries[i].object, err = encoding.Marshal(object)
		}
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", t.Name, err)
		}
	}
	return entries, nil
}
