package tsar

import (
	"crypto/sha1"
	"encoding/base64"
	"errors"
	"fmt"
	"hash"
	"math"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// storedBlob is the Native of a part.
type storedBlob struct {
	*blob
	entries []*zipfile.Entry
}

// storedArchive is the Native of a container.
type storedArchive struct {
	blobs []*blob
	files map[string]storedFile
}

type storedFile struct {
	entry *zipfile.Entry
	data  mmapio.Source
}

func read(in model.Input) (*model.Container, error) {
	archive, err := zipfile.Open(in.Source)
	if err != nil {
		return nil, err
	}
	index, err := readBundle(archive)
	if err != nil {
		return nil, err
	}
	native := &storedArchive{blobs: index.blobs, files: map[string]storedFile{}}
	c := &model.Container{Origin: model.Origin{
		Format: formatName, Native: native, Verify: native.verifyFiles, Exports: assembleTargets,
	}}
	if c.Metadata, err = readMetadata(archive); err != nil {
		return nil, err
	}
	for _, name := range index.files {
		entry := archive.Find(name)
		if entry == nil {
			return nil, fmt.Errorf("its raw file %q is missing; pack the model again", name)
		}
		file := storedFile{entry, entry.Data(in.Cache)}
		c.Files, native.files[name] = append(c.Files, model.File{Name: name, Data: file.data}), file
	}
	maps, err := readNameMaps(c.Files, min(maxNameMapBytes, zipfile.IndexLimit(in.Source.Size())))
	if err != nil {
		return nil, err
	}
	for i, name := range maps.tensorNames(index.blobs) {
		t, err := readTensor(in, archive, index.blobs[i], name)
		if err != nil {
			return nil, fmt.Errorf("tensor %q: %w", name, err)
		}
		c.Tensors = append(c.Tensors, t)
	}
	c.Origin.LeftOut = append(strayEntries(archive, index, in.Cache), slices.DeleteFunc(archive.Trailing, isOwnComment)...)
	return c, nil
}

// isOwnComment reports whether o is the comment that every tsar ends in, which a pack writes again.
func isOwnComment(o model.Omission) bool {
	same, _ := mmapio.Equal(o.Data, mmapio.Bytes([]byte(archiveComment))) // What cannot be read may differ.
	return same
}

// strayEntries returns the members that the bundle does not account for, as after `zip model.tsar NOTES`.
func strayEntries(archive *zipfile.Archive, index *bundle, cache *mmapio.Cache) (leftOut []model.Omission) {
	known := map[string]bool{bundleEntry: true, metadataEntry: true}
	for _, name := range index.files {
		known[name] = true
	}
	for _, b := range index.blobs {
		for _, id := range b.chunks {
			known[chunkFolder+id] = true
		}
	}
	for _, entry := range archive.Entries {
		// Writers store a chunk that two blobs share twice, and its name is its digest.
		isRepeat := archive.Find(entry.Name) != entry && !strings.HasPrefix(entry.Name, chunkFolder)
		if (!known[entry.Name] || isRepeat) && !strings.HasSuffix(entry.Name, "/") {
			leftOut = append(leftOut, model.Omission{
				Name: entry.Name, Size: entry.Size, Data: entry.Data(cache), Reason: "the archive's bundle does not list it; unzip gives it",
			})
		}
	}
	return leftOut
}

func readBundle(archive *zipfile.Archive) (*bundle, error) {
	entry := archive.Find(bundleEntry)
	if entry == nil {
		return nil, fmt.Errorf("the zip archive has no %s; pack the model again", bundleEntry)
	}
	message, err := entry.ReadAll()
	if err != nil {
		return nil, err
	}
	index, err := parseBundle(message)
	if err != nil {
		return nil, fmt.Errorf("its bundle is damaged: %w; pack the model again", err)
	}
	return index, nil
}

func readMetadata(archive *zipfile.Archive) (model.Metadata, error) {
	entry := archive.Find(metadataEntry)
	if entry == nil {
		return nil, nil
	}
	text, err := entry.ReadAll()
	if err != nil {
		return nil, err
	}
	metadata, err := model.ParseObject(text)
	if err != nil {
		return nil, fmt.Errorf("%s is not a JSON object: %w; mend or remove that entry with a zip tool", metadataEntry, err)
	}
	if metadata == nil {
		return nil, fmt.Errorf("%s is not a JSON object; mend or remove that entry with a zip tool", metadataEntry)
	}
	return model.DecodeMetadata(metadata), nil
}

// readTensor fails only for a description that makes no sense. A blob that cannot be decoded becomes a broken tensor.
func readTensor(in model.Input, archive *zipfile.Archive, b *blob, name string) (*model.Tensor, error) {
	size, err := b.dtype().Size(b.dims)
	if err != nil && b.dtype().Kind() != convert.KindUnknown {
		return nil, err
	}
	if b.target != "" && (b.offset < 0 || b.offset > math.MaxInt64-size) {
		return nil, fmt.Errorf("its offset %d in %q is negative or too large; pack the model again", b.offset, b.target)
	}
	stored := &model.Stored{File: in.Name, Encoding: describe(b.stages)}
	entries, missing := findChunks(archive, b)
	if missing == nil {
		native := &storedBlob{b, entries}
		stored.Native, stored.Verify, stored.Offset = native, native.verify, entries[0].Offset
		for _, entry := range entries {
			stored.Size += entry.Stored.Size()
		}
		if len(b.stages) == 0 {
			stored.Encoding = entries[0].Encoding()
		}
	}
	var data mmapio.Source
	if err = errors.Join(err, missing); err == nil {
		data, err = decode(in.Cache, b.stages, entries, size, len(entries))
	}
	if err != nil {
		data = mmapio.Broken(size, fmt.Errorf("blob %q cannot be read: %w; pack the model again", b.name, err))
	}
	t := model.NewTensor(name, b.dtype(), b.dims, data)
	t.Parts[0].Stored, t.Attributes = stored, attributesOf(b, name)
	return t, nil
}

func attributesOf(b *blob, tensorName string) (attributes model.Metadata) {
	if b.name != tensorName {
		attributes = append(attributes, model.Entry{Key: blobKey, Value: b.name})
	}
	if b.target != "" {
		attributes = append(attributes, model.Entry{Key: targetKey, Value: b.target}, model.Entry{Key: offsetKey, Value: b.offset})
	}
	return attributes
}

func findChunks(archive *zipfile.Archive, b *blob) ([]*zipfile.Entry, error) {
	if want := chunkCount(b.stages); len(b.chunks) != want {
		return nil, fmt.Errorf("it has %d chunks, which does not fit its compression stages %d", len(b.chunks), b.stages)
	}
	entries := make([]*zipfile.Entry, len(b.chunks))
	for i, id := range b.chunks {
		entries[i] = archive.Find(chunkFolder + id)
	}
	if i := slices.Index(entries, nil); i >= 0 {
		return nil, fmt.Errorf("its chunk %q is missing", b.chunks[i])
	}
	return entries, nil
}

func chunkID(digest hash.Hash) string { return base64.URLEncoding.EncodeToString(digest.Sum(nil)) }

func (b *storedBlob) verify() error {
	for _, entry := range b.entries {
		if err := verifyChunk(entry); err != nil {
			return err
		}
	}
	return nil
}

func verifyChunk(entry *zipfile.Entry) error {
	digest := sha1.New()
	if err := entry.CopyTo(digest); err != nil {
		return err
	}
	if id := chunkID(digest); entry.Name != chunkFolder+id {
		return fmt.Errorf("chunk %q has the SHA-1 digest %s; pack the model again", entry.Name, id)
	}
	return nil
}

func (a *storedArchive) verifyFiles() (err error) {
	for _, file := range a.files {
		err = errors.Join(err, file.entry.Verify())
	}
	return err
}
