package tsar

import (
	"errors"
	"io"
	"sync"

	"ztfs/formats/internal/codec/literals"
	"ztfs/internal/inorder"

	"github.com/klauspost/compress/zstd"
)

// maxWorkers bounds the writer's memory on a machine with many cores.
const maxWorkers = 8

var benches = sync.Pool{New: func() any { return new(bench) }}

// newMatchers returns a pool of zstd encoders. The window is small because a reader holds one for each chunk.
func newMatchers(level int) *sync.Pool {
	speed := zstd.SpeedDefault
	if level != 0 {
		speed = zstd.EncoderLevelFromZstd(level)
	}
	return &sync.Pool{New: func() any {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(speed), zstd.WithWindowSize(1<<20), zstd.WithEncoderConcurrency(1),
			zstd.WithEncoderCRC(false), zstd.WithZeroFrames(true), zstd.WithAllLitEntropyCompression(true)) // The options are valid.
		return encoder
	}}
}

// encode writes one chunk.
func (p *plan) encode(w io.Writer, chunk, workers int, matcher *zstd.Encoder) error {
	switch p.codings[chunk] {
	case withMatches:
		matcher.Reset(w)
		return errors.Join(p.writePieces(matcher, chunk, workers), matcher.Close())
	case literalsOnly:
		_, _ = io.WriteString(w, literals.FrameStart) // An error sticks.
		if err := p.writePieces(w, chunk, workers); err != nil {
			return err
		}
		_, err := io.WriteString(w, literals.FrameEnd)
		return err
	}
	return p.writePieces(w, chunk, workers)
}

func (p *plan) writePieces(w io.Writer, chunk, workers int) error {
	queue := inorder.Queue{Limit: workers}
	for i := range p.pieces() {
		b := benches.Get().(*bench)
		var data []byte
		err := queue.Go(func() error {
			piece, err := p.piece(&b.piece, i)
			if data = b.plane(piece, p.stages, chunk); p.codings[chunk] == literalsOnly {
				data = literals.AppendBlocks(b.coded[:0], data)
			}
			return err
		}, func() error {
			defer benches.Put(b)
			_, err := w.Write(data)
			return err
		})
		if err != nil {
			break
		}
	}
	return queue.Wait()
}
