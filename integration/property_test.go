package integration

import (
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
	"ztfs/internal/mmapiotest"
)

// simulation applies each operation to a mount and to a plain map of names to bytes.
type simulation struct {
	*harness.Shell
	random    *rand.Rand
	container string
	daemon    *os.Process

	packed, files map[string]string
}

func TestRandomOperationsMatchAPlainMap(t *testing.T) {
	for seed, container := range []string{"m.safetensors", "m.gguf", "m.zt --compress zstd", "m.tsar"} {
		t.Run(container, func(t *testing.T) {
			t.Parallel()
			s := &simulation{Shell: harness.NewWithFUSE(t), random: rand.New(rand.NewPCG(uint64(seed), 0)), container: strings.Fields(container)[0]}
			s.daemon = s.Mount("--create --force "+container, "mnt")
			s.files = s.Tree("mnt")
			s.packAndRemount()
			operations := []func(){
				s.create, s.create, s.create, s.write, s.write, s.write, s.truncate, s.rename, s.rename, s.remove, s.stage, s.takeBack,
			}
			for step := range 400 {
				if step%20 == 19 {
					pick(s, []func(){s.packAndRemount, s.packAndRemount, s.crashAndResume, s.stopAndResume, s.discardAndRemount})()
				} else {
					pick(s, operations)()
				}
				require.Equal(t, s.files, s.Tree("mnt"), "after step %d", step)
			}
		})
	}
}

func pick[T any](s *simulation, choices []T) T { return choices[s.random.IntN(len(choices))] }

func (s *simulation) anyName() string {
	return pick(s, []string{"a.bin", "b.bin", "c.bin", "d%2Fe.bin", "a.json", "b.json", "x.tmp", ".a.bin.swp"})
}

// onExisting runs do if a name picked at random exists.
func (s *simulation) onExisting(do func(name string)) {
	if name := s.anyName(); s.Exists("mnt/" + name) {
		do(name)
	}
}

func (s *simulation) someBytes() []byte {
	data := make([]byte, s.random.IntN(pick(s, []int{10, 10_000})))
	for i := range data {
		data[i] = byte(s.random.Uint32())
	}
	return data
}

func (s *simulation) put(dir, name string, data []byte) {
	s.Write(dir+name, data)
	s.files[name] = string(data)
}

func (s *simulation) create() { s.put("mnt/", s.anyName(), s.someBytes()) }
func (s *simulation) stage()  { s.put("mnt/.staging/", s.anyName(), s.someBytes()) }

func (s *simulation) write() {
	s.onExisting(func(name string) {
		data, off := append(s.someBytes(), 1), s.random.Int64N(12_000)
		file, err := os.OpenFile(s.Path("mnt/"+name), os.O_WRONLY, 0)
		require.NoError(s.T, err)
		_, err = file.WriteAt(data, off)
		require.NoError(s.T, errors.Join(err, file.Close()))
		want := mmapiotest.Buffer{Data: []byte(s.files[name])}
		_, _ = want.WriteAt(data, off)
		s.files[name] = string(want.Data)
	})
}

func (s *simulation) truncate() {
	s.onExisting(func(name string) {
		size := s.random.IntN(12_000)
		require.NoError(s.T, os.Truncate(s.Path("mnt/"+name), int64(size)))
		s.files[name] = (s.files[name] + string(make([]byte, size)))[:size]
	})
}

func (s *simulation) rename() {
	s.onExisting(func(from string) {
		to, content := s.anyName(), s.files[from]
		require.NoError(s.T, os.Rename(s.Path("mnt/"+from), s.Path("mnt/"+to)))
		delete(s.files, from)
		s.files[to] = content
	})
}

func (s *simulation) remove() {
	s.onExisting(func(name string) {
		require.NoError(s.T, os.Remove(s.Path("mnt/"+name)))
		delete(s.files, name)
	})
}

// takeBack starts from a new file, since taking back a rename also concerns the old name.
func (s *simulation) takeBack() {
	name := s.anyName()
	s.Write("mnt/.staging/.new", nil)
	require.NoError(s.T, os.Rename(s.Path("mnt/.staging/.new"), s.Path("mnt/.staging/"+name)))
	require.NoError(s.T, os.Remove(s.Path("mnt/.staging/"+name)))
	delete(s.files, name)
	if content, wasPacked := s.packed[name]; wasPacked {
		s.files[name] = content
	}
}

// packAndRemount first gives every .bin a true sidecar and removes the others, so that the pack has to succeed.
func (s *simulation) packAndRemount() {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		stem, suffix, _ := strings.Cut(name, ".")
		switch _, hasData := s.files[stem+".bin"]; {
		case suffix == "bin":
			text := strings.Replace(sidecar(strings.ReplaceAll(stem, "%2F", "/"), len(s.files[name])), "uint8", "int8", 1)
			if s.files[stem+".json"] != text {
				s.put("mnt/", stem+".json", []byte(text))
			}
		case suffix != "json":
			delete(s.files, name) // The pack drops scratch.
		case !hasData && stem != "__metadata__":
			require.NoError(s.T, os.Remove(s.Path("mnt/"+name)))
			delete(s.files, name)
		}
	}
	s.Run("ztfs umount --force mnt")
	s.packed = maps.Clone(s.files)
	s.daemon = s.Mount("--rw "+s.container, "mnt")
}

func (s *simulation) discardAndRemount() {
	s.Run("ztfs umount --discard mnt")
	s.files = maps.Clone(s.packed)
	s.daemon = s.Mount("--rw "+s.container, "mnt")
}

func (s *simulation) crashAndResume() {
	s.Kill(s.daemon)
	s.Run(plainUmount("mnt"))
	s.daemon = s.Mount("--rw --resume "+s.container, "mnt")
}

func (s *simulation) stopAndResume() {
	require.NoError(s.T, s.daemon.Signal(syscall.SIGTERM))
	s.AwaitExit(s.daemon)
	s.daemon = s.Mount("--rw --resume "+s.container, "mnt")
}
