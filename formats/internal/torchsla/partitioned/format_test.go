package partitioned

import (
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

const entry = `{"format": "dsparse_tensor", "shape": [4, 4], "num_partitions": 2}`

func save(t *testing.T) modeltest.Folder {
	values := &model.Container{Tensors: []*model.Tensor{modeltest.Random("values", convert.Float32, 3)}}
	partition := modeltest.Write(t, safetensors.Format, values, model.Options{})
	return modeltest.Folder{entryFile: []byte(entry), "partition_0.safetensors": partition, "partition_1.safetensors": partition}
}

func TestTensorsAreNamedAfterTheirPartition(t *testing.T) {
	c, err := save(t).Read(t, Format, entryFile)
	require.NoError(t, err)
	require.Equal(t, entry, string(model.AppendJSON(nil, c.Metadata)))
	require.Len(t, c.Tensors, 2)
	require.Equal(t, "partition_1.values", c.Tensors[1].Name)
	require.Equal(t, "partition_1.safetensors", c.Tensors[1].Parts[0].Stored.File)
}

func TestDetect(t *testing.T) {
	require.True(t, detect([]byte("\ufeff\n"+entry), nil))
	require.False(t, detect([]byte(`{"format": "pt"}`), nil))
	require.False(t, detect([]byte(`{"metadata": `+entry+`, "weight_map": {}}`), nil))
}

func TestAnIncompleteSaveIsRefused(t *testing.T) {
	for cause, damage := range map[string]func(modeltest.Folder){
		`"partition_1.safetensors" is missing`: func(f modeltest.Folder) { delete(f, "partition_1.safetensors") },
		`"partition_0.safetensors": `:          func(f modeltest.Folder) { f["partition_0.safetensors"] = f["partition_0.safetensors"][:20] },
		"num_partitions":                       func(f modeltest.Folder) { f[entryFile] = []byte(`{"format": "dsparse_tensor"}`) },
		"invalid JSON":                         func(f modeltest.Folder) { f[entryFile] = []byte(entry[:40]) },
	} {
		folder := save(t)
		damage(folder)
		_, err := folder.Read(t, Format, entryFile)
		require.ErrorContains(t, err, cause)
	}
}

func FuzzRead(f *testing.F) { modeltest.Fuzz(f, Format, []byte(entry)) }
