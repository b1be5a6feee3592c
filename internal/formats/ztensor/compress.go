package ztensor

import (
	"cmp"
	"io"
	"runtime"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"ztfs/internal/mmapio"
)

const (
	defaultLevel = 3
	maxLevel     = 22
	// maxEncoders bounds the memory of compression on a large machine.
	maxEncoders = 16
)

// compressor encodes the parts of one file.
type compressor struct {
	encoder *zstd.Encoder
	frames  []frame // a ring of those being compressed
}

type frame struct {
	decoded, stored []byte
	done            sync.WaitGroup
}

func (g generation) newCompressor(level int) (*compressor, error) {
	encoders := min(runtime.GOMAXPROCS(0), maxEncoders)
	encoder, err := zstd.NewWriter(nil,
		zstd.WithEncoderLevel(zstd.EncoderLevelFromZstd(cmp.Or(level, defaultLevel))),
		zstd.WithEncoderConcurrency(encoders),
		zstd.WithConcurrentBlocks(g == generation1),
		zstd.WithWindowSize(frameSize),
		zstd.WithZeroFrames(true),
		// Weights have few matches: all that they gain comes from coding the literals.
		zstd.WithAllLitEntropyCompression(true),
	)
	return &compressor{encoder, make([]frame, encoders+2)}, err
}

// writeStream writes src as the one frame that version 1.2 has.
func (c *compressor) writeStream(w io.Writer, src mmapio.Source) error {
	c.encoder.Reset(w)
	err := eachChunk(src, func(chunk []byte, _ int64) error {
		_, err := c.encoder.Write(chunk)
		return err
	})
	return cmp.Or(err, c.encoder.Close())
}

// writeSeekable writes src as frames and their table. It reads src once, in order.
func (c *compressor) writeSeekable(w io.Writer, src mmapio.Source) (err error) {
	var entries []byte
	count := int((src.Size() + frameSize - 1) / frameSize)
	for started, written := 0, 0; written < started || started < count && err == nil; {
		if started < count && started-written < len(c.frames) && err == nil {
			err = c.start(&c.frames[started%len(c.frames)], src, int64(started)*frameSize)
			started++
			continue
		}
		f := &c.frames[written%len(c.frames)]
		f.done.Wait()
		written++
		if err == nil {
			entries = le.AppendUint32(le.AppendUint32(entries, uint32(len(f.stored))), uint32(len(f.decoded)))
			_, err = w.Write(f.stored)
		}
	}
	if err == nil {
		_, err = w.Write(seekTable(entries))
	}
	return err
}

func (c *compressor) start(f *frame, src mmapio.Source, off int64) error {
	size := int(min(src.Size()-off, frameSize))
	f.decoded = slices.Grow(f.decoded[:0], size)[:size]
	err := mmapio.ReadFull(src, f.decoded, off)
	if err == nil {
		f.done.Go(func() { f.stored = c.encoder.EncodeAll(f.decoded, f.stored[:0]) })
	}
	return err
}
