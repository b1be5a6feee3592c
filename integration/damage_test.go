package integration

import (
	"archive/zip"
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

func TestNoPathPassesOnDamagedData(t *testing.T) {
	w := modeltest.Random("w", convert.Float32, 1024, 1024)
	s := harness.NewWithFUSE(t)
	s.WriteModel("m.safetensors", &model.Container{Tensors: []*model.Tensor{w}})
	s.Run("ztfs convert m.safetensors m.zt; ztfs convert m.safetensors m1.zt --format zt1")
	s.Run("ztfs convert m.safetensors m.tsar --compress none")
	var archive bytes.Buffer
	npz := zip.NewWriter(&archive)
	member, err := npz.CreateHeader(&zip.FileHeader{Name: "w.npy", Method: zip.Store})
	require.NoError(t, err)
	_, _ = member.Write([]byte(s.Run("ztfs cat m.safetensors .npy/w.npy").Stdout))
	require.NoError(t, npz.Close())
	s.Write("m.npz", archive.Bytes())

	for _, source := range []string{"m.zt", "m1.zt", "m.tsar", "m.npz"} {
		s.Run("ztfs convert " + source + " sound.safetensors --force; ztfs cat " + source + " w.bin >/dev/null")
		file := s.Read(source)
		file[bytes.Index(file, modeltest.Bytes(t, w.Data())[:64])+40] ^= 1
		s.Write(source, file)
		for _, dest := range []string{"o.safetensors", "o.zt --dtype float64", "o.zt --compress zstd", "o.tsar", "o/"} {
			s.Fails(1, "ztfs convert "+source+" "+dest, "download or copy")
		}
		s.Run("test ! -e o.safetensors -a ! -e o.zt -a ! -e o.tsar -a ! -e o/model.safetensors")
		s.Fails(1, "ztfs cat "+source+" w.bin >/dev/null", "download or copy")
		s.Fails(1, "rm -rf tree; ztfs extract "+source+" tree", "download or copy")
		for _, file := range []string{"w.bin", ".export/model.safetensors", ".as/float64/w.bin"} {
			s.Mount(source, "mnt")
			s.Run("head -c 100 mnt/w.bin >/dev/null")
			s.Fails(1, "cp mnt/"+file+" copy --remove-destination", "Input/output error")
			s.Run("ztfs umount mnt")
		}
	}
}

func TestAnIncompleteSourceIsNotPassedOn(t *testing.T) {
	s := harness.NewWithFUSE(t)
	s.WriteModel("ghost/s.safetensors", harness.Sample())
	s.Write("ghost/model.safetensors.index.json",
		[]byte(`{"weight_map": {"embed": "s.safetensors", "absent": "s.safetensors"}}`))
	s.WriteModel("lone/model-00001-of-00002.safetensors", harness.Sample())
	for source, cause := range map[string]string{"ghost": "absent", "lone": "one shard of 2"} {
		s.Run("ztfs ls " + source + "; ztfs info " + source + " --dtype float16")
		require.Contains(t, s.Try("ztfs verify "+source+" 2>/dev/null || echo failed").Stdout, "failed")
		s.Fails(1, "ztfs convert "+source+" out.zt", cause, "--allow incomplete")
		s.Fails(1, "ztfs cat "+source+" .export/model.safetensors", "--allow incomplete")
		s.Run("ztfs convert " + source + " out.zt --allow incomplete; rm out.zt")
	}
	require.Contains(t, s.Run("ztfs convert lone/model-0* shard.zt").Stderr, "one shard of 2")

	s.Mount("--rw ghost", "mnt")
	s.Run("rm mnt/layer.bias.*; ztfs umount mnt; grep -q absent ghost/model.safetensors.index.json")
}
