package formats

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

const (
	shard1, shard2 = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
	emptyGraph     = "\x08\x08\x3a\x00"
	hdf5Magic      = "\x89HDF\r\n\x1a\n"
	plainPickle    = "\x80\x02}."
)

func holding(t *testing.T, names ...string) string {
	c := &model.Container{}
	for _, name := range names {
		c.Tensors = append(c.Tensors, modeltest.Random(name, convert.Float32, 2))
	}
	return string(modeltest.Write(t, safetensors.Format, c, model.Options{}))
}

func TestTheModelOfAFolder(t *testing.T) {
	w, damagedPart := holding(t, "w"), "GGUF\x03"
	for _, test := range []struct {
		want   string
		folder files
	}{
		{"model.safetensors", files{"model.safetensors": w, "._model.safetensors": "x", "model.gguf": "x", "pytorch_model.bin": checkpoint, "metadata.json": ""}},
		{"model.safetensors", files{"model.safetensors": w, "model.fp16.safetensors": w, "adapter_model.safetensors": w}},
		{"model.safetensors", files{"model.safetensors": w, indexName: index(shard1), shard1: w}},
		{"diffusion_pytorch_model.safetensors.index.json", files{
			"diffusion_pytorch_model.safetensors": w, "diffusion_pytorch_model.safetensors.index.json": index("s.safetensors"), "s.safetensors": w,
		}},
		{"model.fp16.safetensors", files{"model.fp16.safetensors": w, "training_args.bin": checkpoint}},
		{"pytorch_model.bin", files{"pytorch_model.bin": checkpoint, "model.fp16.safetensors": w, "training_args.bin": checkpoint}},
		{"b.safetensors", files{"model.safetensors": w, "b.safetensors": w, "config.json": `{"transformers_weights": "b.safetensors"}`}},
		{"b/w.safetensors", files{"model.safetensors": w, "b/w.safetensors": w, "config.json": `{"transformers_weights": "b/w.safetensors"}`}},
		{"last.CKPT", files{"last.CKPT": checkpoint, "optimizer.pt": checkpoint, "tokenizer.bin": "\x01\x02", "sub/model.gguf": "x"}},
		{"optimizer.pt", files{"optimizer.pt": checkpoint}},
		{"lfs.safetensors", files{"lfs.safetensors": lfsPointer, "training_args.bin": checkpoint}},
		{"metadata.json", files{"metadata.json": `{"format": "dsparse_tensor"}`, "partition_0.safetensors": w}},

		{indexName, files{indexName: index(shard1), shard1: w, "consolidated.safetensors": w, "mtp.safetensors.index.json": index("x")}},
		{indexName, files{indexName: index("gone.safetensors"), "other.gguf": "x"}},
		{"consolidated.safetensors", files{indexName: index("gone.safetensors"), "consolidated.safetensors": w}},
		{shard1, files{shard1: w, shard2: w}},
		{shard1, files{indexName: index("model-00001-of-00003.safetensors"), shard1: w, shard2: w}},
		{"m-00001-of-00002.gguf", files{"m-00001-of-00002.gguf": damagedPart, "m-00002-of-00002.gguf": damagedPart}},
		{"m.gguf.part1of2", files{"m.gguf.part1of2": damagedPart, "m.gguf.part2of2": "x"}},

		{"onnx/model.onnx", files{"config.json": "{}", "onnx/model.onnx": emptyGraph, "onnx/model_fp16.onnx": emptyGraph, "tf_model.h5": hdf5Magic}},
		{"snapshots/r/model.safetensors", files{"snapshots/r/model.safetensors": w, ".no_exist/r/model.safetensors": "", "refs/main": "r"}},
		{"best/model.safetensors", files{"training_args.bin": checkpoint, "best/model.safetensors": w, "x.gguf.files/a.gguf": "x"}},

		{"tf_model.h5", files{"tf_model.h5": hdf5Magic, "vocab.pkl": plainPickle, "data/x.npy": "\x93NUMPY"}},
		{"x.npy", files{"tf_model.h5": hdf5Magic, "model.pkl": plainPickle, "pytorch_model.pt": plainPickle, "x.npy": "\x93NUMPY"}},
		{"best.pt", files{"best.pt": checkpoint, "model.onnx": emptyGraph}},
		{"m.mtx.bz2", files{"m.mtx.bz2": "BZh"}},
		{"params.pkl", files{"params.pkl": plainPickle}},
	} {
		dir := test.folder.create(t)
		path, err := resolve(t, dir)
		require.NoError(t, err)
		require.Equal(t, filepath.Join(dir, test.want), path)
	}
	for cause, folder := range map[string]files{
		`no model (its files: "config.json")`:                      {"config.json": "{}", ".git/model.safetensors": w},
		`several models ("a.safetensors", "b.safetensors")`:        {"a.safetensors": w, "b.safetensors": w},
		`several models ("a.safetensors", "b.gguf")`:               {"a.safetensors": w, "b.gguf": container(t, gguf.Format)},
		`several models ("unet/a.safetensors", "vae/b.safetensors`: {"unet/a.safetensors": w, "vae/b.safetensors": w},
		`config.json: invalid JSON on line 1`:                      {"model.safetensors": w, "b.safetensors": w, "config.json": `{"transformers_weights": "b.safetensors",}`},
		`"m-00001-of-00002.gguf" is missing`:                       {"m-00002-of-00002.gguf": damagedPart},
		`"m.gguf.part2of3" is missing`:                             {"m.gguf.part1of3": damagedPart, "m.gguf.part3of3": "x"},
	} {
		_, err := resolve(t, folder.create(t))
		require.ErrorContains(t, err, cause)
	}
}

func shownAndLeftOut(m *Opened) (shown, leftOut []string) {
	for _, file := range m.Files {
		shown = append(shown, file.Name)
	}
	for _, omission := range m.Origin.LeftOut {
		leftOut = append(leftOut, omission.Name)
	}
	return shown, leftOut
}

func TestEveryFileIsShownOrNamed(t *testing.T) {
	w := holding(t, "w")
	m, err := open(t, files{
		"model.safetensors": w, "config.json": "{}", "tf_model.h5": hdf5Magic, "training_args.bin": checkpoint, "labels.pkl": plainPickle,
		"1_Pooling/config.json": "{}", "2_Dense/model.safetensors": w,
		"pytorch_model.bin": checkpoint, "mtp.safetensors": w, "onnx/model.onnx": emptyGraph, "original/params.json": "{}",
		"dangling": "->nowhere", "loop": "->.", "mount/" + model.MetadataFile: "{}",
		".git/HEAD": "", ".cache/x": "", "a.gguf.staging/x": "", "a.gguf.files/x": "",
	}.create(t))
	require.NoError(t, err)
	shown, leftOut := shownAndLeftOut(m)
	require.Equal(t, []string{"1_Pooling/config.json", "2_Dense/model.safetensors", "config.json", "labels.pkl", "training_args.bin"}, shown)
	require.Equal(t, []string{"dangling", "loop", "mount/", "mtp.safetensors", "onnx/model.onnx", "original/params.json", "pytorch_model.bin", "tf_model.h5"}, leftOut)
	require.Contains(t, strings.Join(model.DescribeOmissions(m.Origin.LeftOut), "\n"), fmt.Sprintf("pytorch_model.bin (%d B)", len(checkpoint)))
}

func TestADeeperModelHasTheFilesBesideItsConfig(t *testing.T) {
	dir := files{"snapshots/r/config.json": "{}", "snapshots/r/onnx/model.onnx": emptyGraph, "snapshots/r/onnx/model_q4.onnx": emptyGraph}.create(t)
	m, err := open(t, dir)
	require.NoError(t, err)
	shown, leftOut := shownAndLeftOut(m)
	require.Equal(t, []string{"config.json"}, shown)
	require.Equal(t, []string{"onnx/model_q4.onnx"}, leftOut)
	require.Equal(t, filepath.Join(dir, "snapshots/r"), m.Dir)
}

func TestAFolderNamedWithASlash(t *testing.T) {
	store := mmapio.Local(files{"m/model.safetensors": holding(t, "w"), "m/config.json": "{}"}.create(t))
	m, err := Open(t.Context(), store, "./m/", nil)
	require.NoError(t, err)
	require.NoError(t, m.Close())
	shown, _ := shownAndLeftOut(m)
	require.Equal(t, []string{"config.json"}, shown)

	_, err = OpenInFolder(t.Context(), store, "other", "m/model.safetensors", nil)
	require.ErrorContains(t, err, "is not in the folder")
}

func TestAWrittenConfigDoesNotNameTheOldWeights(t *testing.T) {
	m, err := open(t, files{"b.safetensors": holding(t, "w"), "config.json": `{"transformers_weights" : "b.safetensors", "dtype": "float16"}`}.create(t))
	require.NoError(t, err)
	outputs, err := LayOutFolder(m.Model, safetensors.Format, model.Options{})
	require.NoError(t, err)
	require.Equal(t, "model.safetensors", outputs[0].Name)
	require.JSONEq(t, `{"transformers_weights": null, "dtype": "float32"}`, string(modeltest.Bytes(t, outputs[1].Data)))
}

func TestShardsThatTheIndexDoesNotFit(t *testing.T) {
	weightMap := fmt.Sprintf(`{"weight_map": {"a": %q, "moved": %[1]q, "twice": %q, "ghost": %[2]q}}`, shard1, shard2)
	m, err := open(t, files{indexName: weightMap, shard1: holding(t, "a", "twice"), shard2: holding(t, "moved", "twice", "unlisted")}.create(t))
	require.NoError(t, err)
	homes := map[string]string{}
	for _, tensor := range m.Tensors {
		homes[tensor.Name] = tensor.Parts[0].Stored.File
	}
	require.Equal(t, map[string]string{"a": shard1, "moved": shard2, "twice": shard2, "unlisted": shard2}, homes)
	require.Contains(t, m.Origin.Incomplete[0], "ghost")
	require.Equal(t, [2]string{"twice", shard1}, [2]string{m.Origin.LeftOut[0].Name, m.Origin.LeftOut[0].File})

	_, err = open(t, files{"m-1-of-3.safetensors": holding(t, "a"), "m-3-of-3.safetensors": holding(t, "b")}.create(t))
	require.ErrorContains(t, err, `"m-2-of-3.safetensors" is missing`)

	fromZero := files{"m-0-of-2.safetensors": holding(t, "a"), "m-1-of-2.safetensors": holding(t, "b")}
	m, err = open(t, fromZero.create(t))
	require.NoError(t, err)
	require.Regexp(t, "whether m-2-of-2.safetensors is missing", m.Origin.Notices)
	fromZero["m-2-of-2.safetensors"] = holding(t, "c")
	m, err = open(t, fromZero.create(t))
	require.NoError(t, err)
	require.Empty(t, m.Origin.Notices)
}

func TestAFileCutIntoPieces(t *testing.T) {
	whole := container(t, gguf.Format)
	for _, names := range [][2]string{
		{"m.gguf.part1of2", "m.gguf.part2of2"}, {"m.gguf-split-a", "m.gguf-split-b"}, {"m.gguf.001", "m.gguf.002"},
		{"m.gguf.part_00", "m.gguf.part_01"}, {"m.gguf.aa", "m.gguf.ab"},
	} {
		dir := files{names[0]: whole[:len(whole)-29], names[1]: whole[len(whole)-29:]}.create(t)
		for _, source := range []string{"", names[0], names[1]} {
			m, err := open(t, dir, source)
			require.NoError(t, err, names)
			require.Equal(t, modeltest.Bytes(t, modeltest.Random("w", convert.Float32, 2).Data()), modeltest.Bytes(t, m.Tensors[0].Data()))
			require.Empty(t, m.Files)
			require.NotEmpty(t, m.PartOf)
		}
	}
	m, err := open(t, files{"m.gguf.001": whole, "m.gguf.002": whole}.create(t), "m.gguf.002")
	require.NoError(t, err)
	require.Empty(t, m.PartOf, "numbered copies are no pieces")
}

// countingStore stands for a remote store, where each call is a request.
type countingStore struct {
	mmapio.Store
	listed, opened []string
}

func (s *countingStore) List(ctx context.Context, dir string) ([]mmapio.Entry, error) {
	s.listed = append(s.listed, dir)
	return s.Store.List(ctx, dir)
}

func (s *countingStore) Open(ctx context.Context, name string) (mmapio.Object, error) {
	s.opened = append(s.opened, name)
	return s.Store.Open(ctx, name)
}

func TestARemoteFolderTakesFewRequests(t *testing.T) {
	const maxRemoteListings = 128
	folder := files{
		"model.safetensors": holding(t, "w"), "pytorch_model.bin": checkpoint, "tf_model.h5": hdf5Magic, "training_args.bin": checkpoint,
		"onnx/model.onnx": emptyGraph, "onnx/model_q4.onnx": emptyGraph,
	}
	count := func() (*countingStore, *Opened) {
		store := &countingStore{Store: mmapio.Local(folder.create(t))}
		m, err := Open(t.Context(), store, ".", nil)
		require.NoError(t, err)
		require.NoError(t, m.Close())
		return store, m
	}
	store, _ := count()
	require.Equal(t, []string{".", "onnx"}, store.listed)
	require.Equal(t, []string{"model.safetensors"}, store.opened)

	for i := range 2 * maxRemoteListings {
		folder[fmt.Sprintf("run%03d/log", i)] = ""
	}
	store, m := count()
	require.Len(t, store.listed, maxRemoteListings)
	require.Contains(t, fmt.Sprint(model.DescribeOmissions(m.Origin.LeftOut)), "at most")
}

func TestAdaptersAndWholeModelsAreToldApart(t *testing.T) {
	w := holding(t, "w")
	both := files{
		"model.safetensors": w, "config.json": "{}", "optimizer.safetensors": w,
		"adapter_model.safetensors": holding(t, "base_model.lora_A.weight"), "adapter_config.json": "{}",
	}.create(t)
	m, err := open(t, both)
	require.NoError(t, err)
	shown, leftOut := shownAndLeftOut(m)
	require.Equal(t, []string{"config.json", "optimizer.safetensors"}, shown)
	require.Equal(t, []string{"adapter_config.json", "adapter_model.safetensors"}, leftOut)
	withConfig := m.WithFile("adapter_config.json", mmapio.Bytes([]byte("{}")))
	require.Equal(t, "model.safetensors", WeightsName(withConfig, safetensors.Format))
	adapter, err := ResolveAdapter(t.Context(), mmapio.Local(both), ".")
	require.NoError(t, err)
	require.Equal(t, "adapter_model.safetensors", adapter)

	named := files{"tokenizer.json": "{}", "style/adapter_model.safetensors": w, "style/adapter_config.json": "{}"}
	m, err = open(t, named.create(t))
	require.NoError(t, err)
	shown, _ = shownAndLeftOut(m)
	require.Equal(t, []string{"adapter_config.json", "tokenizer.json"}, shown)
	require.Equal(t, "adapter_model.safetensors", WeightsName(m.Model, safetensors.Format))
}
