package tree

import (
	"fmt"
	"io"
	"log"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/fs/internal/overlay"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func sampleTree(t testing.TB) *Tree {
	base := listing.New(model.New(model.Container{
		Tensors: []*model.Tensor{
			modeltest.Random("matrix", convert.Float32, 4, 64),
			modeltest.Random("norm", convert.Float32, 64),
			modeltest.Random("blocks", convert.Q8_0, 2, 64),
		},
		Files: []model.File{{Name: "sub/config.json", Data: mmapio.Bytes([]byte("{}"))}},
	}))
	cache := mmapio.NewCache(0, t.TempDir())
	t.Cleanup(func() { require.NoError(t, cache.Close()) })
	return New(Config{Steps: step.Start(base.Model, step.Env{Cache: cache, Allowed: model.Allowed{model.Overflow}}), Base: base, Area: overlay.NewArea(base, time.Time{}, nil), Log: log.New(io.Discard, "", 0)})
}

func TestExportedGGUFKeepsVectorsWide(t *testing.T) {
	data, err := sampleTree(t).File(".as/float16/.slice/:/.export/model.gguf")
	require.NoError(t, err)
	format, err := formats.ByName("gguf")
	require.NoError(t, err)
	c, err := modeltest.Read(t, format, modeltest.Bytes(t, data))
	require.NoError(t, err)
	require.Equal(t, []convert.DType{convert.Float16, convert.Float32, convert.Float16},
		[]convert.DType{c.Tensors[0].DType(), c.Tensors[1].DType(), c.Tensors[2].DType()})
}

func TestOnlyRecentViewsAreKept(t *testing.T) {
	tree := sampleTree(t)
	for i := range 1000 {
		data, err := tree.File(fmt.Sprintf(".slice/:%d/.dense/norm.bin", i))
		require.NoError(t, err)
		require.EqualValues(t, 4*min(i, 64), data.Size())
	}
	require.Len(t, tree.views.current.recent, maxStages)
}

// Whatever a folder lists must exist, and whatever exists must read to its size.
func FuzzViewPath(f *testing.F) {
	for _, seed := range []string{".", ".as", ".as/q4_0/.slice/1:,::-1", ".rank/1-of-3/.npy", ".dense/.as/f16/.export", ".export/sub", ".slice/x"} {
		f.Add(seed)
	}
	tree := sampleTree(f)
	f.Fuzz(func(t *testing.T, dir string) {
		dir = path.Clean(dir)
		if node, err := tree.Lookup(dir); err != nil || node.Data != nil {
			return
		}
		names, err := tree.List(dir)
		require.NoError(t, err)
		for _, name := range names {
			node, err := tree.Lookup(path.Join(dir, name))
			require.NoError(t, err, name)
			if node.Data != nil {
				modeltest.Bytes(t, node.Data)
			}
		}
	})
}
