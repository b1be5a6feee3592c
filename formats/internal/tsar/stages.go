package tsar

import (
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/codec/planes"
	"ztfs/formats/model"
)

// A stage turns each chunk of a blob into one or two others. The first starts from the tensor's bytes.
type stage uint64

const (
	stageZstd    stage = 1
	narrow64To32 stage = 10
	narrow64To16 stage = 11
	narrow32To16 stage = 12
	split32      stage = 20
	split64      stage = 21
	split16      stage = 22
	zfp32        stage = 30
	zfp64        stage = 31
)

// maxChunks bounds the streams that one read decodes.
const maxChunks = 16

var (
	narrowings = map[stage]*narrowing{
		narrow64To32: newNarrowing(convert.Float64, convert.Float32),
		narrow64To16: newNarrowing(convert.Float64, convert.BFloat16),
		narrow32To16: newNarrowing(convert.Float32, convert.BFloat16),
	}
	splits    = map[stage]*planes.Layout{split32: planes.Float32, split64: planes.Float64, split16: planes.BFloat16}
	zfpWidths = map[stage]int{zfp32: 4, zfp64: 8}
)

type narrowing struct {
	wideBytes, narrowBytes int
	narrow, widen          *convert.Converter
}

func newNarrowing(wide, narrow convert.DType) *narrowing {
	n := &narrowing{wideBytes: wide.Block().Bytes, narrowBytes: narrow.Block().Bytes}
	n.narrow, _ = convert.New(wide, narrow)
	n.widen, _ = convert.New(narrow, wide)
	return n
}

func (s stage) String() string {
	switch {
	case s == stageZstd:
		return "zstd"
	case s == narrow64To32:
		return string(convert.Float32)
	case narrowings[s] != nil:
		return string(convert.BFloat16)
	case splits[s] != nil:
		return "split"
	case zfpWidths[s] != 0:
		return "zfp"
	}
	return "unknown"
}

// describe gives the stages as a [model.Stored] encoding.
func describe(stages []stage) string {
	if len(stages) == 0 {
		return model.Raw
	}
	names := make([]string, len(stages))
	for i, s := range stages {
		names[i] = s.String()
	}
	return strings.Join(slices.Compact(names), "+")
}

func chunkCount(stages []stage) int {
	count := 1
	for _, s := range stages {
		if splits[s] != nil && count <= maxChunks {
			count *= 2
		}
	}
	return count
}
