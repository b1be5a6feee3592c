package ztensor

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"strings"

	"github.com/zeebo/xxh3"

	"ztfs/mmapio"
)

// chunkSize is how much is read at once to hash, compare or check a part.
const chunkSize = 256 << 10

var errUnknownDigest = errors.New("ztfs does not know its algorithm")

// digester computes a digest as manifests spell it.
type digester struct {
	hash.Hash
	format string
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func newXXH3() digester   { return digester{xxh3.New(), "xxh3:%x"} }
func newCRC32C() digester { return digester{crc32.New(castagnoli), "crc32c:0x%X"} }

func (d digester) String() string { return fmt.Sprintf(d.format, d.Sum(nil)) }

func (d digester) readFrom(src mmapio.Source) error {
	return eachChunk(src, func(chunk []byte, _ int64) error {
		_, err := d.Write(chunk)
		return err
	})
}

func verifyDigest(want string, src mmapio.Source) error {
	var d digester
	switch algorithm, _, _ := strings.Cut(want, ":"); algorithm {
	case "xxh3":
		d = newXXH3()
	case "crc32c":
		d = newCRC32C()
	case "sha256":
		d = digester{sha256.New(), "sha256:%x"}
	default:
		return fmt.Errorf("its digest %.80q cannot be checked: %w", want, errUnknownDigest)
	}
	if err := d.readFrom(src); err != nil {
		return err
	}
	if got := d.String(); !strings.EqualFold(got, want) {
		return fmt.Errorf("its digest should be %.80q but is %q; download or copy the file again", want, got)
	}
	return nil
}

func eachChunk(src mmapio.Source, visit func(chunk []byte, off int64) error) error {
	buffer := make([]byte, min(src.Size(), chunkSize))
	for off := int64(0); off < src.Size(); off += chunkSize {
		chunk := buffer[:min(src.Size()-off, chunkSize)]
		if err := mmapio.ReadFull(src, chunk, off); err != nil {
			return err
		}
		if err := visit(chunk, off); err != nil {
			return err
		}
	}
	return nil
}

// copyDigested appends src to w and feeds it to digest. A large range of a file is
// hashed while the kernel copies it; anything else is computed once, on its way out.
func copyDigested(w *mmapio.Writer, src mmapio.Source, digest digester) error {
	if extent, plain := mmapio.Locate(src, 0); plain && extent.Length >= 16*chunkSize || w.SharesScratch(src) {
		hashed := make(chan error, 1)
		go func() { hashed <- digest.readFrom(src) }()
		return cmp.Or(w.Copy(src), <-hashed)
	}
	return w.Copy(tee(src, digest))
}

// tee returns a source that must be read once and in order, and tells w what is read.
func tee(src mmapio.Source, w io.Writer) mmapio.Source {
	return mmapio.Func(src.Size(), func(p []byte, off int64) error {
		if err := mmapio.ReadFull(src, p, off); err != nil {
			return err
		}
		_, err := w.Write(p)
		return err
	})
}
