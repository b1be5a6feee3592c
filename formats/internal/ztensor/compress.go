package ztensor

import (
	"cmp"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"

	"ztfs/internal/inorder"
	"ztfs/mmapio"
)

const (
	defaultLevel = 3
	maxLevel     = 22
	// maxEncoders bounds the memory of compression on a large machine.
	maxEncoders = 16
)

// compressor encodes the parts of one file.
type compressor struct{ encoder *zstd.Encoder }

type frame struct {
	decoded [frameSize]byte
	stored  []byte
}

var framePool = sync.Pool{New: func() any { return new(frame) }}

func (g generation) newCompressor(level int) (*compressor, error) {
	encoder, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(cmp.Or(level, defaultLevel))),
		zstd.WithEncoderConcurrency(min(runtime.GOMAXPROCS(0), maxEncoders)),
		zstd.WithConcurrentBlocks(g == generation1),
		zstd.WithWindowSize(frameSize),
		zstd.WithZeroFrames(true),
		// Weights have few matches: all that they gain comes from coding the literals.
		zstd.WithAllLitEntropyCompression(true),
	)
	return &compressor{encoder}, err
}

// writeStream writes src as the one frame that version 1.2 has.
func (c *compressor) writeStream(w io.Writer, src mmapio.Source) error {
	c.encoder.Reset(w)
	err := mmapio.EachChunk(src, chunkSize, func(chunk []byte, _ int64) error {
		_, err := c.encoder.Write(chunk)
		return err
	})
	return cmp.Or(err, c.encoder.Close())
}

// writeSeekable writes src as frames and their table. It reads src once, in order.
func (c *compressor) writeSeekable(w io.Writer, src mmapio.Source) (err error) {
	var entries []byte
	queue := inorder.Queue{Limit: maxEncoders + 2}
	for off := int64(0); off < src.Size() && err == nil; off += frameSize {
		f := framePool.Get().(*frame)
		decoded := f.decoded[:min(src.Size()-off, frameSize)]
		if err = mmapio.ReadFull(src, decoded, off); err != nil {
			break
		}
		err = queue.Go(func() error { f.stored = c.encoder.EncodeAll(decoded, f.stored[:0]); return nil }, func() error {
			defer framePool.Put(f)
			entries = le.AppendUint32(le.AppendUint32(entries, uint32(len(f.stored))), uint32(len(decoded)))
			_, err := w.Write(f.stored)
			return err
		})
	}
	if err = cmp.Or(queue.Wait(), err); err == nil {
		_, err = w.Write(seekTable(entries))
	}
	return err
}
