package tsar

import (
	"errors"
	"io"
	"runtime"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// maxWorkers bounds the writer's memory on a machine with many cores.
const maxWorkers = 8

var benches = sync.Pool{New: func() any { return new(bench) }}

// inOrder runs work for each number below n, on several cores and only a little
// ahead, and hands the results to use in order. It stops at the first error.
func inOrder[T any](n, workers int, work func(i int) (T, error), use func(T) error) (err error) {
	var pending []func() (T, error)
	var running sync.WaitGroup
	defer running.Wait()
	for next := 0; err == nil && (next < n || len(pending) > 0); pending = pending[1:] {
		for ; next < n && len(pending) < workers; next++ {
			i := next
			result := sync.OnceValues(func() (T, error) { return work(i) })
			if pending = append(pending, result); workers > 1 {
				running.Go(func() { _, _ = result() })
			}
		}
		var value T
		if value, err = pending[0](); err == nil {
			err = use(value)
		}
	}
	return err
}

// allCores is how many tasks keep every core busy while results are being used.
func allCores() int { return min(2*runtime.GOMAXPROCS(0), maxWorkers) }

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
		_, _ = io.WriteString(w, frameStart) // An error sticks.
		if err := p.writePieces(w, chunk, workers); err != nil {
			return err
		}
		_, err := io.WriteString(w, frameEnd)
		return err
	}
	return p.writePieces(w, chunk, workers)
}

func (p *plan) writePieces(w io.Writer, chunk, workers int) error {
	type result struct {
		bench *bench
		data  []byte
	}
	return inOrder(p.pieces(), workers, func(i int) (result, error) {
		b := benches.Get().(*bench)
		piece, err := p.piece(&b.piece, i)
		data := b.plane(piece, p.stages, chunk)
		if p.codings[chunk] == literalsOnly {
			data = appendLiterals(b.coded[:0], data)
		}
		return result{b, data}, err
	}, func(r result) error {
		defer benches.Put(r.bench)
		_, err := w.Write(r.data)
		return err
	})
}
