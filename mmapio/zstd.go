package mmapio

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is the window of level 22, and the most that libzstd accepts by default.
	maxZstdWindow = 128 << 20
	// zstdInput is how much stored data is read at once. Larger blocks bypass the buffer.
	zstdInput = 16 << 10
)

// zstdWindows is the memory in the windows of all open zstd readers. It is counted
// here because a cache cannot see through the readers that formats wrap them in.
var zstdWindows atomic.Int64

// zstdDecoders holds idle decoders by the size class of their window, which they
// keep, so that a small stream does not pin a large one.
var zstdDecoders [28]sync.Pool

type zstdDecoder struct {
	*zstd.Decoder
	input *bufio.Reader
	class int
}

func takeZstdDecoder(window uint64) (*zstdDecoder, error) {
	class := sizeClass(int(min(max(window, 1), maxZstdWindow)))
	if d, ok := zstdDecoders[class].Get().(*zstdDecoder); ok {
		return d, nil
	}
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false),
		zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecodeAllCapLimit(true))
	return &zstdDecoder{decoder, bufio.NewReaderSize(nil, zstdInput), class}, err
}

// OpenZstd starts decoding the zstd frames in stored, with windows of up to 128 MiB.
// Close hands the decoder on to the next caller.
func OpenZstd(stored Source) (io.ReadCloser, error) { return OpenZstdAmong(stored, 1) }

// OpenZstdAmong is [OpenZstd] for one of several streams that each read needs, and which therefore share the limit on windows.
func OpenZstdAmong(stored Source, streams int) (io.ReadCloser, error) {
	start := make([]byte, min(stored.Size(), zstd.HeaderMaxSize))
	if err := ReadFull(stored, start, 0); err != nil {
		return nil, err
	}
	var header zstd.Header
	_ = header.Decode(start) // The decoder will meet a bad header again, and say more.
	if header.SingleSegment {
		header.WindowSize = header.FrameContentSize
	}
	d, err := takeZstdDecoder(header.WindowSize)
	if err != nil {
		return nil, err
	}
	d.input.Reset(NewReader(stored))
	window := min(2*maxZstdWindow/streams, maxZstdWindow)
	if err := d.ResetWithOptions(d.input, zstd.WithDecoderMaxWindow(uint64(window))); err != nil {
		return nil, err
	}
	zstdWindows.Add(1 << d.class)
	return &zstdReader{d, window}, nil
}

type zstdReader struct {
	decoder   *zstdDecoder
	maxWindow int
}

func (r *zstdReader) Read(p []byte) (int, error) {
	if r.decoder == nil {
		return 0, fs.ErrClosed
	}
	n, err := r.decoder.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = zstdError(err, r.maxWindow)
	}
	return n, err
}

func (r *zstdReader) Close() error {
	d := r.decoder
	if r.decoder = nil; d == nil {
		return nil
	}
	zstdWindows.Add(-1 << d.class)
	d.input.Reset(nil)
	err := d.ResetWithOptions(nil, zstd.WithDecoderMaxWindow(maxZstdWindow))
	zstdDecoders[d.class].Put(d)
	return err
}

// DecodeZstd fills dst with all that the zstd frames in stored hold. It needs no
// window and copies nothing, so it suits the decode of [Cache.Frames].
func DecodeZstd(dst []byte, stored Source) error {
	size := int64(len(dst))
	if size == 0 || stored.Size() == 0 || stored.Size() > 2*size+zstdInput {
		r, err := OpenZstd(stored)
		if err != nil {
			return err
		}
		defer r.Close()
		return DecodeAll(dst, r)
	}
	input := newBuffer(int(stored.Size()))
	defer input.free()
	if err := ReadFull(stored, input.bytes, 0); err != nil {
		return err
	}
	d, err := takeZstdDecoder(0)
	if err != nil {
		return err
	}
	decoded, err := d.DecodeAll(input.bytes, dst[:0:size])
	zstdDecoders[d.class].Put(d)
	switch {
	case errors.Is(err, zstd.ErrDecoderSizeExceeded) || err == nil && len(decoded) > len(dst):
		return errTooLong(size)
	case err != nil:
		return zstdError(err, maxZstdWindow)
	case len(decoded) < len(dst):
		return errTooShort(int64(len(decoded)), size)
	case &decoded[0] != &dst[0]:
		copy(dst, decoded)
	}
	return nil
}

func zstdError(err error, maxWindow int) error {
	switch {
	case !Lasting(err):
		return err
	case errors.Is(err, zstd.ErrCRCMismatch):
		return errors.New("the zstd data fails its checksum; download or copy the file again")
	case errors.Is(err, zstd.ErrWindowSizeExceeded):
		return fmt.Errorf("the zstd data is damaged or needs a window over %d MiB: %w", maxWindow>>20, err)
	}
	return fmt.Errorf("the zstd data is damaged (%w); download or copy the file again", err)
}
