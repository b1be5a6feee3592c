package zipfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"

	"ztfs/formats/model"
	"ztfs/mmapio"
)

// Method is how an entry is compressed.
type Method uint16

// The methods that can be read.
const (
	Store   Method = 0
	Deflate Method = 8
)

const (
	// headSize is enough for a deflate block's table of codes and a short header after it.
	headSize = 512
	// maxInflation is the most that one deflated byte can stand for.
	maxInflation = 1032
	// An index is held in memory. Beyond a small one, it may inflate only this much, which is more than a true one does.
	smallIndex, maxIndexInflation = 1 << 20, 16
)

// IndexLimit returns how many bytes of index may come of so many stored ones.
func IndexLimit(stored int64) int64 {
	return min(model.MaxIndexBytes, smallIndex+maxIndexInflation*min(stored, model.MaxIndexBytes))
}

// Entry is one file of an archive.
type Entry struct {
	Name   string
	Method Method
	CRC    uint32
	// Size is that of the content.
	Size int64
	// Stored is the entry's bytes as they lie in the archive, from Offset on.
	Stored mmapio.Source
	Offset int64

	archive            mmapio.Source
	header, storedSize int64
	// A streamed entry has its sizes after its data, in a record of one of several lengths.
	encrypted, streamed bool
}

// Encoding names the method for [model.Stored].
func (e *Entry) Encoding() string {
	if e.Method == Store {
		return model.Raw
	}
	return "deflate"
}

func (e *Entry) unreadable() (err error) {
	switch {
	case e.encrypted:
		err = fmt.Errorf("zip entry %q is encrypted; zip it again without a password", e.Name)
	case e.Method != Store && e.Method != Deflate:
		err = fmt.Errorf("zip entry %q uses compression method %d; zip it again stored or deflated", e.Name, e.Method)
	}
	return mmapio.Mark(errors.ErrUnsupported, err)
}

// Data returns the content, whose CRC is checked once all of it has been read.
// It is [mmapio.Broken] if the entry is neither stored nor deflated.
func (e *Entry) Data(cache *mmapio.Cache) mmapio.Source {
	if err := e.unreadable(); err != nil {
		return mmapio.Broken(e.Size, err)
	}
	if e.Method == Store {
		return e.checkedBytes()
	}
	return cache.Stream(e.Size, e.Open)
}

// checkedBytes returns Stored, with a check of the CRC if that covers those bytes. PyTorch may write 0 for none.
func (e *Entry) checkedBytes() mmapio.Source {
	if e.Method != Store || e.encrypted || e.CRC == 0 {
		return e.Stored
	}
	return mmapio.Checked(e.Stored, func() mmapio.Digest { return entryDigest{crc32.NewIEEE(), e} })
}

type entryDigest struct {
	hash.Hash32
	entry *Entry
}

func (d entryDigest) Check() error {
	if d.Sum32() != d.entry.CRC {
		return damaged("entry %q fails its CRC checksum", d.entry.Name)
	}
	return nil
}

// Open reads the content from its start, and checks its size and CRC at the end.
func (e *Entry) Open() (io.ReadCloser, error) {
	if err := e.unreadable(); err != nil {
		return nil, err
	}
	content := io.NopCloser(mmapio.NewReader(e.Stored))
	if e.Method == Deflate {
		content = flate.NewReader(bufio.NewReaderSize(content, int(min(e.Stored.Size(), 64<<10))))
	}
	return &checkedReader{ReadCloser: content, entry: e, left: e.Size}, nil
}

// Head returns about the first [headSize] bytes of the content, unchecked, at the cost of few stored ones.
// It returns fewer if anything is amiss, which [Entry.Open] will then report.
func (e *Entry) Head() []byte {
	stored, err := mmapio.Head(e.Stored, headSize)
	switch {
	case err != nil || e.unreadable() != nil:
		return nil
	case e.Method == Store:
		return stored
	}
	head, _ := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(stored)), headSize))
	return head
}

// PrefetchHeads starts to fetch, in parallel, what [Entry.Head] will read of a remote archive.
func PrefetchHeads(entries []*Entry) {
	heads := make([]mmapio.Source, len(entries))
	for i, e := range entries {
		heads[i] = mmapio.Slice(e.archive, e.header, e.Offset-e.header+min(e.storedSize, headSize))
	}
	mmapio.Prefetch(heads...)
}

// CheckIndexSize fails if the entry is too large to be part of a model's index.
func (e *Entry) CheckIndexSize() error {
	if limit := IndexLimit(e.Stored.Size()); e.Size > limit {
		return fmt.Errorf("zip entry %q has %d bytes, which exceeds the limit of %d for an index that is stored in %d",
			e.Name, e.Size, limit, e.Stored.Size())
	}
	return nil
}

// ReadAll returns the checked content of an entry that is part of a model's index.
func (e *Entry) ReadAll() ([]byte, error) {
	if err := e.CheckIndexSize(); err != nil {
		return nil, err
	}
	content := bytes.NewBuffer(make([]byte, 0, e.Size+bytes.MinRead))
	err := e.CopyTo(content)
	return content.Bytes(), err
}

// Verify checks the size and the CRC of the content.
func (e *Entry) Verify() error { return e.CopyTo(io.Discard) }

// CopyTo writes the checked content to w.
func (e *Entry) CopyTo(w io.Writer) error {
	r, err := e.Open()
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(w, r)
	return err
}

type checkedReader struct {
	io.ReadCloser
	entry *Entry
	left  int64
	crc   uint32
}

func (r *checkedReader) Read(p []byte) (int, error) {
	n, err := r.ReadCloser.Read(p)
	r.left, r.crc = r.left-int64(n), crc32.Update(r.crc, crc32.IEEETable, p[:n])
	ended := errors.Is(err, io.EOF)
	var corrupt flate.CorruptInputError
	switch {
	case r.left < 0 || ended && r.left > 0:
		return 0, damaged("entry %q does not have its declared size of %d bytes", r.entry.Name, r.entry.Size)
	case r.left == 0 && r.crc != r.entry.CRC:
		return 0, damaged("entry %q fails its CRC checksum", r.entry.Name)
	case errors.As(err, &corrupt) || errors.Is(err, io.ErrUnexpectedEOF):
		return n, damaged("entry %q: %w", r.entry.Name, err)
	}
	return n, err
}
