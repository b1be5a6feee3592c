package s3

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"ztfs/mmapio/internal/errkind"
	"ztfs/mmapio/internal/remote"
)

const (
	// The limits of the protocol.
	minPart  = 5 << 20
	maxPart  = 5 << 30
	maxParts = 10_000

	// maxSending is how many parts of the least size are on their way at once. Larger parts count as several.
	maxSending = 24
	// minSending is how many parts are on their way, however large they are.
	minSending = 4
	// cleanupTime is how long an abort may take. Someone is waiting, perhaps after Ctrl-C.
	cleanupTime = 2500 * time.Millisecond
)

// partBuffers are used again, since the collector would let the heap grow to twice their size.
var partBuffers = sync.Pool{New: func() any { return new([]byte) }}

// Upload is an object that no one sees before [Upload.Commit].
// Until then the server keeps its parts, unless it is aborted.
type Upload struct {
	folder      *Folder
	name, label string
	whole       []byte  // the content, if it is too small for parts
	id          *string // nil if there is nothing to abort
	parts       []types.CompletedPart

	sending sync.WaitGroup
	ctx     context.Context // its cause is the first failure
	fail    context.CancelCauseFunc
}

// Upload reads size bytes from data, in order, and sends them in parallel parts.
// It returns once the last is on its way,
// so that the next file can follow. [Folder.Label] will return label.
func (f *Folder) Upload(ctx context.Context, name, label string, data io.Reader, size int64) (*Upload, error) {
	u := &Upload{folder: f, name: name, label: label}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	var err error
	if size <= minPart {
		u.whole = make([]byte, size)
		_, err = io.ReadFull(data, u.whole)
	} else {
		err = u.sendParts(data, size)
	}
	if err != nil {
		err = cmp.Or(context.Cause(u.ctx), err)
		u.Abort()
		return nil, err
	}
	return u, nil
}

func (u *Upload) sendParts(data io.Reader, size int64) error {
	partSize := max(minPart, (size+maxParts-1)/maxParts)
	if partSize > maxPart {
		return fmt.Errorf("S3 takes no object of %d bytes; give --max-shard-size", size)
	}
	if err := u.begin(); err != nil {
		return err
	}
	u.parts = make([]types.CompletedPart, (size+partSize-1)/partSize)
	slots, weight := u.folder.sending, min(partSize/minPart, maxSending/minSending)
	for i := range u.parts {
		if err := slots.Acquire(u.ctx, weight); err != nil {
			return err
		}
		buffer := partBuffers.Get().(*[]byte)
		if int64(cap(*buffer)) < partSize {
			*buffer = make([]byte, partSize)
		}
		part := (*buffer)[:min(partSize, size-int64(i)*partSize)]
		if _, err := io.ReadFull(data, part); err != nil {
			slots.Release(weight)
			return err
		}
		u.sending.Go(func() {
			defer slots.Release(weight)
			if err := u.sendPart(i, part); err != nil {
				u.fail(err)
				return
			}
			partBuffers.Put(buffer)
		})
	}
	return nil
}

func (u *Upload) begin() error {
	f := u.folder
	// If this request were cut off, the upload that it starts could not be aborted.
	ctx, cancel := context.WithCancel(context.WithoutCancel(u.ctx))
	defer cancel()
	defer context.AfterFunc(u.ctx, func() { time.AfterFunc(cleanupTime/2, cancel) })()
	return f.call(u.ctx, func(client *s3.Client) error {
		out, err := client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{
			Bucket: &f.bucket, Key: new(f.key(u.name)), Metadata: map[string]string{labelKey: u.label},
		})
		if err == nil {
			u.id = out.UploadId
		}
		return err
	})
}

func (u *Upload) sendPart(i int, part []byte) error {
	f, number := u.folder, new(int32(i+1))
	return f.call(u.ctx, func(client *s3.Client) error {
		out, err := client.UploadPart(u.ctx, &s3.UploadPartInput{
			Bucket: &f.bucket, Key: new(f.key(u.name)), UploadId: u.id, PartNumber: number, Body: bytes.NewReader(part),
		})
		if err == nil {
			u.parts[i] = types.CompletedPart{PartNumber: number, ETag: out.ETag}
		}
		return err
	})
}

// Wait returns once the server has all parts.
func (u *Upload) Wait() error {
	u.sending.Wait()
	return context.Cause(u.ctx)
}

// Commit makes the object appear. Unless replace is set, it fails with [fs.ErrExist] if the name is taken.
func (u *Upload) Commit(replace bool) error {
	if err := u.Wait(); err != nil {
		return err
	}
	if replace {
		return u.complete(nil)
	}
	err := u.complete(new("*"))
	switch remote.StatusOf(err) {
	case http.StatusPreconditionFailed, http.StatusConflict:
		return errkind.Mark(fs.ErrExist, err)
	case http.StatusNotImplemented: // The store has no conditional writes, so a last look must do.
		if _, err := u.folder.Label(u.ctx, u.name); !errors.Is(err, fs.ErrNotExist) {
			return cmp.Or(err, fs.ErrExist)
		}
		return u.complete(nil)
	}
	return err
}

func (u *Upload) complete(ifNoneMatch *string) error {
	f, key := u.folder, new(u.folder.key(u.name))
	err := f.call(u.ctx, func(client *s3.Client) (err error) {
		if u.parts == nil {
			_, err = client.PutObject(u.ctx, &s3.PutObjectInput{
				Bucket: &f.bucket, Key: key, IfNoneMatch: ifNoneMatch,
				Metadata: map[string]string{labelKey: u.label}, Body: bytes.NewReader(u.whole),
			})
			return err
		}
		_, err = client.CompleteMultipartUpload(u.ctx, &s3.CompleteMultipartUploadInput{
			Bucket: &f.bucket, Key: key, IfNoneMatch: ifNoneMatch,
			UploadId: u.id, MultipartUpload: &types.CompletedMultipartUpload{Parts: u.parts},
		})
		return err
	})
	if err == nil {
		u.id = nil
	}
	return err
}

// Abort has the server drop the parts, which it would otherwise keep and bill. After a commit it does nothing.
func (u *Upload) Abort() {
	u.fail(nil)
	u.sending.Wait()
	if u.id == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(u.ctx), cleanupTime)
	defer cancel()
	if err := u.folder.abort(ctx, u.name, u.id); err != nil {
		u.folder.site.Notify(fmt.Sprintf("the server may keep parts of %s, since their upload could not be aborted; "+
			"a later run that finishes drops them", u.folder.Address(u.name)))
	}
	u.id = nil
}
