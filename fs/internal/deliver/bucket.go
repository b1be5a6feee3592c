package deliver

import (
	"context"
	"errors"
	"io"
	"os"

	"golang.org/x/sync/errgroup"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Bucket is the [Destination] of a prefix in S3. A label is the metadata of its object.
type Bucket struct {
	*mmapio.Bucket
	// SpillDir takes a file whose size is not known beforehand. See [mmapio.CreateSpill].
	SpillDir string
}

// List implements [Destination].
func (b Bucket) List(ctx context.Context, dir string) (names []string, _ error) {
	entries, err := b.Bucket.List(ctx, dir)
	if err != nil && !errors.Is(err, mmapio.ErrEmptyPrefix) {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir {
			entry.Name += "/"
		}
		names = append(names, entry.Name)
	}
	return names, nil
}

// Check implements [Destination].
func (b Bucket) Check(ctx context.Context, name string) (string, error) { return b.Label(ctx, name) }

// Replacing implements [Destination]. The bucket's policy decides who reads an object.
func (b Bucket) Replacing(_, _ []string) Destination { return b }

// Put implements [Destination].
func (b Bucket) Put(ctx context.Context, file model.Output, label string, progress func(int64)) (Pending, error) {
	data := file.Data
	if data == nil {
		spill, err := mmapio.CreateSpill(b.SpillDir)
		if err != nil {
			return nil, err
		}
		defer spill.Close()
		w := mmapio.NewWriter(interruptible{ctx, spill})
		if err := errors.Join(file.Write(w), w.Flush()); err != nil {
			return nil, err
		}
		data = io.NewSectionReader(spill, 0, w.Offset())
	}
	upload, err := b.Upload(ctx, file.Name, label, &meter{data: data, progress: progress}, data.Size())
	if err != nil {
		return nil, err
	}
	return upload, nil
}

// Tidy implements [Destination]. The credentials need not allow it.
func (b Bucket) Tidy(ctx context.Context, names []string) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxRequests)
	for _, name := range names {
		group.Go(func() error { return b.AbortUploads(ctx, name) })
	}
	_ = group.Wait()
}

// meter reads a source in order, and reports how far it has come.
type meter struct {
	data     mmapio.Source
	done     int64
	progress func(int64)
}

func (m *meter) Read(p []byte) (int, error) {
	if err := mmapio.ReadFull(m.data, p, m.done); err != nil {
		return 0, err
	}
	m.done += int64(len(p))
	m.progress(m.done)
	return len(p), nil
}

type interruptible struct {
	ctx context.Context
	*os.File
}

func (f interruptible) WriteAt(p []byte, off int64) (int, error) {
	if err := f.ctx.Err(); err != nil {
		return 0, err
	}
	return f.File.WriteAt(p, off)
}
