package tsar

import (
	"bytes"
	"math"
	"slices"

	"github.com/klauspost/compress/zstd"

	"ztfs/convert"
	"ztfs/formats/internal/codec/literals"
	"ztfs/formats/internal/codec/planes"
	"ztfs/mmapio"
)

// pipelines lists the stages that may come before zstd, the quickest to decode first.
//
// The 16-bit split takes any bytes, and repeating it gives a float one plane for each of its
// bytes. That keeps the zeros that rounding leaves out of the other bytes' statistics.
var pipelines = map[convert.DType][][]stage{
	convert.Float16:  {{split16}},
	convert.BFloat16: {{split16}},
	convert.Float32:  {{narrow32To16, split16}, {split32}, {split16, split16}},
	convert.Float64: {
		{narrow64To16, split16}, {narrow64To32, split32}, {split64},
		{narrow64To32, split16, split16}, {split16, split16, split16},
	},
}

const (
	// A sample is a few runs from all over a tensor.
	sampleRuns, sampleRunBytes = 4, 32 << 10
	// chunkOverhead is what a chunk costs in the zip's records and in the bundle.
	chunkOverhead = 180
	// worthwhile is the share of the size below which a slower pipeline is preferred.
	worthwhile = 0.99
)

// values is the bytes of a tensor as they will be stored, which is after rounding.
type values struct {
	data     mmapio.Source
	dtype    convert.DType
	maxError float64
}

func (v values) read(p []byte, off int64) error {
	err := mmapio.ReadFull(v.data, p, off)
	planes.Round(p, v.dtype, v.maxError)
	return err
}

func (v values) pieces() int { return int((v.data.Size() + pieceBytes - 1) / pieceBytes) }

func (v values) piece(buffer *scratch, i int) ([]byte, error) {
	p, _ := mmapio.Clip(buffer[:pieceBytes], int64(i)*pieceBytes, v.data.Size())
	return p, v.read(p, int64(i)*pieceBytes)
}

func (v values) sample(buffer *scratch) ([]byte, error) {
	if v.data.Size() <= sampleRuns*sampleRunBytes {
		return v.piece(buffer, 0)
	}
	for i := range int64(sampleRuns) {
		if err := v.read(buffer[i*sampleRunBytes:][:sampleRunBytes], i*(v.data.Size()/sampleRuns&^7)); err != nil {
			return nil, err
		}
	}
	return buffer[:sampleRuns*sampleRunBytes], nil
}

// A bench is the room in which one piece goes through a pipeline.
type bench struct{ piece, even, odd, coded scratch }

// survives reports whether narrowing leaves every bit of a piece as it is.
func (b *bench) survives(n *narrowing, piece []byte) bool {
	narrow, wide := b.even[:len(piece)/n.wideBytes*n.narrowBytes], b.odd[:len(piece)]
	n.narrow.Convert(narrow, piece)
	n.widen.Convert(wide, narrow)
	return bytes.Equal(piece, wide)
}

// plane returns the share of a piece that goes into one chunk.
func (b *bench) plane(piece []byte, stages []stage, chunk int) []byte {
	room, spare := &b.even, &b.odd
	for i, s := range stages {
		if n := narrowings[s]; n != nil {
			narrow := room[:len(piece)/n.wideBytes*n.narrowBytes]
			n.narrow.Convert(narrow, piece)
			piece = narrow
		} else if layout := splits[s]; layout != nil {
			exponents, fractions := planesIn(room[:], layout, len(piece))
			layout.Split(exponents, fractions, piece)
			piece = [2][]byte{exponents, fractions}[chunk/chunkCount(stages[i+1:])%2]
		}
		room, spare = spare, room
	}
	return piece
}

// A coding is how a plane becomes a chunk.
type coding uint8

const (
	verbatim coding = iota
	literalsOnly
	withMatches
)

// A plan is how one tensor is encoded.
type plan struct {
	values
	stages  []stage
	codings []coding // for each chunk
}

// choose tries each pipeline on a sample, and returns the best that loses nothing beyond the rounding.
func choose(v values, matcher *zstd.Encoder) (best *plan, err error) {
	b, other := benches.Get().(*bench), benches.Get().(*bench)
	defer benches.Put(b)
	defer benches.Put(other)
	sample, err := v.sample(&b.piece)
	if err != nil {
		return nil, err
	}
	scale, least := float64(v.data.Size())/float64(max(len(sample), 1)), math.Inf(1)
	for _, stages := range slices.Concat([][]stage{nil}, pipelines[v.dtype]) {
		p := &plan{values: v, stages: slices.Concat(stages, []stage{stageZstd})}
		n, size := narrowings[p.stages[0]], float64(chunkCount(stages)*chunkOverhead)
		if size > least || n != nil && !b.survives(n, sample) {
			continue
		}
		for chunk := range chunkCount(stages) {
			coding, length := b.try(b.plane(sample, stages, chunk), matcher)
			p.codings, size = append(p.codings, coding), size+scale*float64(length)
		}
		if size > worthwhile*least {
			continue
		}
		if exact, err := other.allSurvive(n, v); err != nil {
			return nil, err
		} else if exact {
			best, least = p, size
		}
	}
	return best, nil
}

func (b *bench) allSurvive(n *narrowing, v values) (bool, error) {
	for i := 0; n != nil && i < v.pieces(); i++ {
		if piece, err := v.piece(&b.piece, i); err != nil || !b.survives(n, piece) {
			return false, err
		}
	}
	return true, nil
}

// try returns the better coding for a plane, and the size that it gives.
func (b *bench) try(plane []byte, matcher *zstd.Encoder) (coding, int) {
	plain := len(literals.FrameStart+literals.FrameEnd) + len(literals.AppendBlocks(b.coded[:0], plane))
	matches := len(matcher.EncodeAll(plane, b.coded[:0]))
	// A literal takes a bit at least, so less means a constant sample. The rest of the plane may be only nearly so.
	if float64(matches) < worthwhile*float64(plain) || plain < len(plane)/8 {
		return withMatches, matches
	}
	return literalsOnly, plain
}
