package harness

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/internal/modeltest"
)

// Sample returns a small model of three tensors: embed, layer.weight and layer.bias.
func Sample() *model.Container {
	return &model.Container{
		Tensors: []*model.Tensor{
			modeltest.Random("embed", convert.BFloat16, 512, 256),
			modeltest.Random("layer.weight", convert.Float32, 64, 32),
			modeltest.Random("layer.bias", convert.Float32, 64),
		},
		Metadata: model.Metadata{{Key: "format", Value: "pt"}},
	}
}

// WriteModel saves c in the format of name's extension.
func (s *Shell) WriteModel(name string, c *model.Container) {
	s.T.Helper()
	format, err := formats.ByExtension(name)
	require.NoError(s.T, err)
	s.Write(name, modeltest.Write(s.T, format, c, model.Options{}))
}

// Write makes a file, and its folder.
func (s *Shell) Write(name string, data []byte) {
	s.T.Helper()
	require.NoError(s.T, os.MkdirAll(filepath.Dir(s.Path(name)), 0o755))
	require.NoError(s.T, os.WriteFile(s.Path(name), data, 0o644))
}

// Read returns a file's bytes.
func (s *Shell) Read(name string) []byte {
	s.T.Helper()
	data, err := os.ReadFile(s.Path(name))
	require.NoError(s.T, err)
	return data
}

// Exists reports whether there is anything called name.
func (s *Shell) Exists(name string) bool {
	_, err := os.Lstat(s.Path(name))
	return err == nil
}

// Tree returns the bytes of each file under dir, by its path there.
func (s *Shell) Tree(dir string) map[string]string {
	s.T.Helper()
	files := map[string]string{}
	require.NoError(s.T, fs.WalkDir(os.DirFS(s.Path(dir)), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(s.Read(filepath.Join(dir, name)))
		}
		return err
	}))
	return files
}

// Unpacked returns the tree of a container, as it is on disk.
func (s *Shell) Unpacked(source string) map[string]string {
	s.T.Helper()
	dir := s.T.TempDir()
	s.Run("ztfs extract " + source + " '" + dir + "'")
	return s.Tree(dir)
}
