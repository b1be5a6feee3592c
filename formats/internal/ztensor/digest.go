package ztensor

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"strings"

	"github.com/zeebo/xxh3"

	"ztfs/mmapio"
)

// chunkSize is how much is read at once to hash or check a part.
const chunkSize = 256 << 10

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
	return mmapio.EachChunk(src, chunkSize, func(chunk []byte, _ int64) error {
		_, err := d.Write(chunk)
		return err
	})
}

// digesters are the algorithms that ztfs can check.
var digesters = map[string]func() digester{
	"xxh3":   newXXH3,
	"crc32c": newCRC32C,
	"sha256": func() digester { return digester{sha256.New(), "sha256:%x"} },
}

// expectation is a [mmapio.Digest].
type expectation struct {
	digester
	want string
	// blob, if set, is named in the error.
	blob *blob
}

func (e expectation) Check() error {
	got := e.String()
	if strings.EqualFold(got, e.want) {
		return nil
	}
	err := fmt.Errorf("its digest should be %.80q but is %q; download or copy the file again", e.want, got)
	if e.blob != nil {
		return fmt.Errorf("%q in %s is damaged: %w", e.blob.tensor, e.blob.place.file.name, err)
	}
	return err
}

func digesterOf(digest string) func() digester {
	algorithm, _, _ := strings.Cut(digest, ":")
	return digesters[algorithm]
}

// checked returns the bytes that the digest of b covers, with a check that reading all of them sets off.
func (b *blob) checked(src mmapio.Source) mmapio.Source {
	start := digesterOf(b.digest)
	if start == nil {
		return src
	}
	b.digested = mmapio.Checked(src, func() mmapio.Digest { return expectation{start(), b.digest, b} })
	return b.digested
}

func verifyDigest(want string, src mmapio.Source) error {
	start := digesterOf(want)
	if start == nil {
		return fmt.Errorf("its digest %.80q cannot be checked: ztfs does not know its algorithm", want)
	}
	e := expectation{digester: start(), want: want}
	if err := e.readFrom(src); err != nil {
		return err
	}
	return e.Check()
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
