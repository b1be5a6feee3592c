package fs

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats"
	"ztfs/formats/model"
	"ztfs/fs/internal/tree"
	"ztfs/internal/modeltest"
)

var quiet = log.New(io.Discard, "", 0)

func noProgress(int64, int64) {}

// faultyDisk fails call number failAt. If crashed is set, so do all that follow, as if the process had died.
type faultyDisk struct {
	mu            sync.Mutex
	calls, failAt int
	crashes       bool
}

func (d *faultyDisk) intercept(string, string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls++
	if d.failAt > 0 && (d.calls == d.failAt || d.crashes && d.calls > d.failAt) {
		return syscall.EIO
	}
	return nil
}

func (d *faultyDisk) arm(n int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls, d.failAt = 0, n
}

func writeModel(t *testing.T, file string, tensors ...*model.Tensor) {
	format, err := formats.ByExtension(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, modeltest.Write(t, format, &model.Container{Tensors: tensors}, model.Options{}), 0o644))
}

var (
	first = modeltest.Random("a", convert.Float32, 64)
	// large takes the place of first where the kernel is to copy a range.
	large = modeltest.Random("a", convert.Float32, 300<<10)
	small = modeltest.Random("b", convert.Float32, 16)
	spare = modeltest.Random("c", convert.Float32, 16)
)

func single(name string, a *model.Tensor) func(*testing.T, string) (Options, string) {
	return func(t *testing.T, dir string) (Options, string) {
		writeModel(t, filepath.Join(dir, name), a, small, spare)
		return Options{Source: filepath.Join(dir, name)}, filepath.Join(dir, name)
	}
}

func sharded(t *testing.T, dir string) (Options, string) {
	for _, tensor := range []*model.Tensor{first, small, spare} {
		writeModel(t, filepath.Join(dir, tensor.Name+".safetensors"), tensor)
	}
	index := `{"weight_map": {"a": "a.safetensors", "b": "b.safetensors", "c": "c.safetensors"}}`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), []byte(index), 0o644))
	return Options{Source: dir}, dir
}

func toOutput(t *testing.T, dir string) (Options, string) {
	options, _ := single("m.gguf", first)(t, dir)
	options.Output = filepath.Join(dir, "out.zt")
	return options, options.Output
}

// stageEdits writes into a, renames b, removes c, and syncs.
func stageEdits(t *testing.T, options Options) *Volume {
	options.Access, options.Log = tree.ReadWrite, quiet
	v, err := Open(t.Context(), options)
	require.NoError(t, err)
	file, _ := v.tree.Area.Lookup("a.bin")
	_, err = file.WriteAt([]byte("edit"), 8)
	require.NoError(t, errors.Join(err, v.tree.Rename("b.bin", "d.bin"), v.tree.Remove("c.bin"), v.tree.Area.Sync()))
	return v
}

// filesIn returns a digest of each file in dir, leaving out staging folders.
func filesIn(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		if !entry.IsDir() {
			data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
			require.NoError(t, err)
			files[entry.Name()] = fmt.Sprint(len(data), crc32.ChecksumIEEE(data))
		}
	}
	return files
}

// commit does what `ztfs commit` does.
func commit(t *testing.T, source string) {
	file := FileOf(source)
	pending, err := Recover(t.Context(), file, quiet)
	require.NoError(t, err)
	if pending != nil {
		v, err := Open(t.Context(), Options{Source: file, Access: tree.ReadWrite, Leftovers: Resume, Log: quiet})
		require.NoError(t, err)
		_, err = v.Pack(Request{}, noProgress)
		require.NoError(t, errors.Join(err, v.Close()))
	}
}

func TestEveryCallOfThePackFailsInTurn(t *testing.T) {
	for name, setUp := range map[string]func(*testing.T, string) (Options, string){
		"safetensors": single("m.safetensors", large), "tsar": single("m.tsar", first), "sharded": sharded, "output": toOutput,
	} {
		for _, crashes := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/crash=%t", name, crashes), func(t *testing.T) {
				t.Parallel()
				var edited map[string]string
				// Round 0 has no fault, and shows what the files should become.
				for n := 0; ; n++ {
					dir, disk := t.TempDir(), &faultyDisk{crashes: crashes}
					options, target := setUp(t, dir)
					original := filesIn(t, dir)
					options.disk.Intercept = disk.intercept
					v := stageEdits(t, options)

					disk.arm(n)
					_, err := v.Pack(Request{}, noProgress)
					_ = v.Close() // It may meet the fault too.
					if n == 0 {
						require.NoError(t, err)
						edited = filesIn(t, dir)
						require.NotEqual(t, original, edited)
					}

					now := filesIn(t, dir)
					for _, files := range []map[string]string{now, original} {
						for file := range files {
							require.Contains(t, []string{original[file], edited[file]}, now[file], "%s after call %d", file, n)
						}
					}
					if err == nil {
						require.Equal(t, edited, now, "success was reported after call %d", n)
					}
					commit(t, target)
					require.Equal(t, edited, filesIn(t, dir), "commit after call %d", n)
					left, _ := filepath.Glob(filepath.Join(dir, "*.staging"))
					require.Empty(t, left, "call %d", n)
					if disk.calls < n {
						require.Greater(t, n, 20, "a pack makes more calls than that")
						return
					}
				}
			})
		}
	}
}

// A power cut keeps only what was synced, so the order of the calls is what makes a pack safe.
func TestPackSyncsBeforeEachStepThatReliesOnIt(t *testing.T) {
	dir := t.TempDir()
	options, _ := sharded(t, dir)
	var mu sync.Mutex
	var trace strings.Builder
	options.disk.Intercept = func(call, file string) error {
		mu.Lock()
		defer mu.Unlock()
		name := filepath.Base(file)
		if file == dir {
			name = "MODEL"
		}
		fmt.Fprintf(&trace, "%s %s\n", call, name)
		return nil
	}
	v := stageEdits(t, options)
	require.Regexp(t, `(?s)write \d+\n.*write journal\n.*sync \d+\n.*syncdir data\nsync journal\nwrite journal\nsync journal\n$`, trace.String())

	trace.Reset()
	_, err := v.Pack(Request{}, noProgress)
	require.NoError(t, errors.Join(err, v.Close()))
	before, after, _ := strings.Cut(trace.String(), "rename plan.json\n")
	require.Equal(t, strings.Count(before, "create .ztfs-"), strings.Count(before, "sync .ztfs-"))
	require.Regexp(t, `(?s)sync \.ztfs-.*syncdir \S+\.staging\n.*sync plan.json.new\n`, before)
	require.Regexp(t, `^syncdir \S+\.staging\n((rename|remove) \S+\n){3,}syncdir MODEL\n(close journal\n)?remove manifest.json\n`, after)
}
