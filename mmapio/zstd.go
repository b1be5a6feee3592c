package mmapio

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxZstdWindow is the window of level 22, and the most that libzstd accepts by default.
	maxZstdWindow = 128 << 20
	// zstdInput is how much stored data is read at once. Larger blocks bypass the buffer.
	zstdInput = 16 << 10
)

// zstdDecoders holds idle decoders by the size class of their window, which they
// keep, so that a small stream does not pin a large one.
var zstdDecoders [28]sync.Pool

type zstdDecoder struct {
	*zstd.Decoder
	input *bufio.Reader
	class int
}

func takeZstdDecoder(window int) *zstdDecoder {
	class := sizeClass(window)
	if d, ok := zstdDecoders[class].Get().(*zstdDecoder); ok {
		return d
	}
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), // The options are valid.
		zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecodeAllCapLimit(true))
	return &zstdDecoder{decoder, bufio.NewReaderSize(nil, zstdInput), class}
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
	maxWindow := min(minWindows/streams, maxZstdWindow)
	window := 1 << sizeClass(int(min(max(header.WindowSize, zstd.MinWindowSize), maxZstdWindow)))
	return &zstdReader{stored: stored, window: min(window, maxWindow), maxWindow: maxWindow}, nil
}

// zstdReader takes its decoder at the first read, once there is room for the window.
type zstdReader struct {
	stored Source
	cache  *Cache // that counts the window, if any
	// window is what the first frame needs, until a later one needs more.
	window, maxWindow int

	decoder *zstdDecoder
	decoded int64
	closed  bool
}

func (r *zstdReader) Read(p []byte) (n int, err error) {
	if r.closed {
		return 0, fs.ErrClosed
	}
	if r.decoder == nil {
		if err := r.start(); err != nil {
			return 0, zstdError(err, r.maxWindow)
		}
	}
	n, err = r.decoder.Read(p)
	r.decoded += int64(n)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case r.window < r.maxWindow && (errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded)):
		err = r.stop()
		r.window = r.maxWindow
		return n, err
	}
	return n, zstdError(err, r.maxWindow)
}

// start takes a decoder, and brings it to where the reader is.
func (r *zstdReader) start() (err error) {
	if r.cache != nil {
		if err := r.cache.takeWindow(int64(r.window)); err != nil {
			return err
		}
	}
	r.decoder = takeZstdDecoder(r.window)
	r.decoder.input.Reset(NewReader(r.stored))
	if err := r.decoder.ResetWithOptions(r.decoder.input, zstd.WithDecoderMaxWindow(uint64(r.window))); err != nil {
		return err
	}
	_, err = io.CopyN(io.Discard, r.decoder, r.decoded)
	return err
}

func (r *zstdReader) stop() error {
	d := r.decoder
	if r.decoder = nil; d == nil {
		return nil
	}
	d.input.Reset(nil)
	err := d.ResetWithOptions(nil, zstd.WithDecoderMaxWindow(maxZstdWindow))
	zstdDecoders[d.class].Put(d)
	if r.cache != nil {
		r.cache.returnWindow(int64(r.window))
	}
	return err
}

func (r *zstdReader) Close() error {
	r.closed = true
	return r.stop()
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
	d := takeZstdDecoder(1)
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
