package formats

import (
	"bytes"
	"io"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// Each read of the file fails in turn, as when a connection is dropped. No decoder may take that for damage.
func TestEveryDecoderRecoversFromAFailedRead(t *testing.T) {
	want := bytes.Repeat([]byte{0, 0, 0, 0, 0, 0, 0xf8, 0x3f}, 140_000) // more than one block of a stream
	c := &model.Container{Tensors: []*model.Tensor{model.NewTensor("matrix", convert.Float64, []int64{140_000, 1}, mmapio.Bytes(want))}}
	for _, format := range All() {
		for _, codec := range format.Codecs {
			t.Run(format.Name+"/"+codec, func(t *testing.T) {
				file := mmapio.Bytes(modeltest.Write(t, format, c, model.Options{Compression: model.Compression{Codec: codec}}))
				for failing := int64(1); ; failing++ {
					var untilFailure atomic.Int64
					flaky := mmapio.Func(file.Size(), func(p []byte, off int64) error {
						if untilFailure.Add(-1) == 0 {
							return mmapio.Mark(mmapio.ErrTemporary, io.ErrUnexpectedEOF)
						}
						return mmapio.ReadFull(file, p, off)
					})
					cache := mmapio.NewCache(32<<20, t.TempDir())
					opened, err := format.Read(model.Input{Name: "model", Source: flaky, Folder: modeltest.Folder{}, Cache: cache})
					require.NoError(t, err)
					untilFailure.Store(failing)
					got, err := mmapio.ReadAll(opened.Tensors[0].Data())
					if err != nil {
						require.ErrorIs(t, err, mmapio.ErrTemporary)
						got = modeltest.Bytes(t, opened.Tensors[0].Data())
					}
					require.True(t, bytes.Equal(want, got), "after read %d failed", failing)
					require.NoError(t, cache.Close())
					if untilFailure.Load() > 0 {
						return
					}
				}
			})
		}
	}
}
