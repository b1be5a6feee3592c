package tsar

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/internal/zipfile"
	"ztfs/formats/model"
	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

const (
	archiveComment = "tsar v0.1.0"
	// smallTensor is the size up to which tensors are encoded side by side, in memory.
	// A larger one is streamed, with its pieces encoded side by side.
	smallTensor = 2 << 20
)

type writer struct {
	zip      *zipfile.Writer
	options  model.Options
	matchers *sync.Pool
	// chunks has the ids written so far, each with the entry that it was copied from, if it was.
	chunks map[string]*zipfile.Entry
}

// A job is a blob on its way into the archive: to be copied, to be encoded, or encoded already.
type job struct {
	blob    *blob
	tensor  *model.Tensor
	stored  *storedBlob
	plan    *plan
	encoded []bytes.Buffer
}

func write(out *mmapio.Writer, c *model.Container, options model.Options) error {
	all, err := arrange(c)
	if err != nil {
		return err
	}
	w := &writer{zipfile.NewWriter(out), options, newMatchers(options.Compression.Level), map[string]*zipfile.Entry{}}
	if err := w.writeBlobs(all); err != nil {
		return err
	}
	index := bundle{blobs: all.blobs}
	for _, file := range all.files {
		if err := w.writeFile(file, c.Origin); err != nil {
			return fmt.Errorf("file %q: %w", file.Name, err)
		}
		index.files = append(index.files, file.Name)
	}
	if err := w.writeMetadata(c.Metadata); err != nil {
		return err
	}
	if err := w.zip.Index(bundleEntry, index.marshal()); err != nil {
		return err
	}
	return w.zip.Close(archiveComment)
}

func (w *writer) writeBlobs(all *contents) error {
	queue := inorder.Queue{Limit: maxWorkers}
	for i, t := range all.tensors {
		j := &job{blob: all.blobs[i], tensor: t}
		prepare := func() error { return formatkit.InTensor(t.Name, w.prepare(j)) }
		if queue.Go(prepare, func() error { return formatkit.InTensor(t.Name, w.writeBlob(j)) }) != nil {
			break
		}
	}
	return queue.Wait()
}

// prepare does all that needs no turn at the archive.
func (w *writer) prepare(j *job) (err error) {
	v := values{j.tensor.Data(), j.tensor.DType(), w.options.MaxError}
	rounds := v.maxError > 0 && v.dtype.Kind() == convert.KindFloat
	asked := rounds || w.options.Compression != model.Compression{}
	if stored := storedAs(j.tensor); stored != nil && (!asked || v.dtype.Kind() == convert.KindUnknown) {
		j.stored = stored
		return nil
	}
	if err := mmapio.Err(v.data); err != nil {
		return err
	}
	if w.options.Compression.Codec == model.NoCodec {
		j.plan = &plan{values: v, codings: []coding{verbatim}}
		return nil
	}
	matcher := w.matchers.Get().(*zstd.Encoder)
	defer w.matchers.Put(matcher)
	if j.plan, err = choose(v, matcher); err != nil || v.data.Size() > smallTensor {
		return err
	}
	j.encoded = make([]bytes.Buffer, len(j.plan.codings))
	for chunk := 0; chunk < len(j.encoded) && err == nil; chunk++ {
		err = j.plan.encode(&j.encoded[chunk], chunk, 1, matcher)
	}
	return err
}

func (w *writer) writeBlob(j *job) error {
	if j.stored != nil {
		j.blob.stages, j.blob.chunks = j.stored.stages, j.stored.chunks
		return w.copyChunks(j.stored)
	}
	j.blob.stages = j.plan.stages
	for chunk := range j.plan.codings {
		id, err := w.writeChunk(j, chunk)
		if err != nil {
			return err
		}
		j.blob.chunks = append(j.blob.chunks, id)
	}
	return nil
}

func (w *writer) copyChunks(b *storedBlob) error {
	for i, id := range b.chunks {
		if _, written := w.chunks[id]; !written {
			w.chunks[id] = b.entries[i]
			if err := w.zip.Copy(b.entries[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

// writeChunk names a chunk once it is written, or takes it back if the archive has it already.
func (w *writer) writeChunk(j *job, chunk int) (id string, err error) {
	digest := sha1.New()
	draft := w.zip.Start(chunkFolder+chunkID(digest), zipfile.Store, j.tensor.Size())
	if out := io.MultiWriter(draft, digest); j.encoded != nil {
		_, err = j.encoded[chunk].WriteTo(out)
	} else {
		matcher := w.matchers.Get().(*zstd.Encoder)
		defer w.matchers.Put(matcher)
		err = j.plan.encode(out, chunk, maxWorkers, matcher)
	}
	if err != nil {
		return "", err
	}
	id = chunkID(digest)
	copied, written := w.chunks[id]
	if !written {
		w.chunks[id], draft.Name = nil, chunkFolder+id
		return id, draft.Finish()
	}
	// A copied chunk was taken at its word. Good bytes must not give way to damaged ones.
	if copied != nil {
		if err := verifyChunk(copied); err != nil {
			return "", err
		}
	}
	return id, draft.Drop()
}

func (w *writer) writeFile(file model.File, origin model.Origin) error {
	if old, ok := origin.Native.(*storedArchive); ok && old.files[file.Name].data == file.Data {
		return w.zip.Copy(old.files[file.Name].entry)
	}
	return w.zip.Deflate(file.Name, file.Data)
}

func (w *writer) writeMetadata(metadata model.Metadata) error {
	if len(metadata) == 0 {
		return nil
	}
	carried := model.EncodeMetadata(metadata, model.Capacity{Hold: model.HoldJSON})
	return w.zip.Index(metadataEntry, model.AppendJSON(nil, carried))
}
