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
	// origins has, for each file whose bytes are as they were packed, the name that it was packed under.
	origins   map[string]string
	sightings map[string]sighting
}

func TestRandomOperationsMatchAPlainMap(t *testing.T) {
	for seed, container := range []string{"m.safetensors", "m.gguf", "m.zt --compress zstd", "m.tsar"} {
		t.Run(container, func(t *testing.T) {
			t.Parallel()
			s := &simulation{Shell: harness.NewWithFUSE(t), random: rand.New(rand.NewPCG(uint64(seed), 0)), container: strings.Fields(container)[0]}
			s.origins, s.sightings = map[string]string{}, map[string]sighting{}
			s.daemon = s.Mount("--create --force "+container, "mnt")
			s.files = s.Tree("mnt")
			s.packAndRemount()
			operations := []func(){
				s.create, s.create, s.create, s.write, s.write, s.write, s.truncate, s.rename, s.rename, s.remove, s.stage, s.takeBack,
				s.writeMapped, s.moveIntoStaging, s.look, s.look, s.look, s.copyViewBack,
			}
			for step := range 600 {
				if step%40 == 39 {
					s.finishLooks()
					pick(s, []func(){s.packAndRemount, s.packAndRemount, s.crashAndResume, s.stopAndResume, s.discardAndRemount})()
				} else {
					pick(s, operations)()
				}
				require.Equal(t, s.files, s.Tree("mnt"), "after step %d", step)
				require.Equal(t, s.changed(), s.Tree("mnt/.staging"), "after step %d", step)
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
	if len(data) == 0 && s.files[name] == "" && dir == "mnt/" && s.origins[name] != "" {
		return // Emptying an empty file changes nothing.
	}
	s.edited(name, string(data))
}

func (s *simulation) edited(name, content string) {
	s.files[name] = content
	delete(s.origins, name)
}

// changed returns what .staging/ must hold.
func (s *simulation) changed() map[string]string {
	files := maps.Clone(s.files)
	maps.DeleteFunc(files, func(name, _ string) bool { return s.origins[name] == name })
	return files
}

// remount starts again from what is packed.
func (s *simulation) remount() {
	s.files, s.origins = maps.Clone(s.packed), map[string]string{}
	for name := range s.files {
		s.origins[name] = name
	}
	s.daemon = s.Mount("--rw "+s.container, "mnt")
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
		s.edited(name, string(want.Data))
	})
}

func (s *simulation) writeMapped() {
	s.onExisting(func(name string) {
		want, data := []byte(s.files[name]), append(s.someBytes(), 1)
		if len(want) == 0 {
			return
		}
		off := s.random.IntN(len(want))
		copy(want[off:], data)
		file, err := os.OpenFile(s.Path("mnt/"+name), os.O_RDWR, 0)
		require.NoError(s.T, err)
		require.NoError(s.T, withMapping(file, len(want), syscall.PROT_READ|syscall.PROT_WRITE, func(mapping []byte) error {
			copy(mapping[off:], data)
			return file.Close()
		}))
		s.edited(name, string(want))
	})
}

// moveIntoStaging changes nothing: both names are the same file's.
func (s *simulation) moveIntoStaging() {
	s.onExisting(func(name string) {
		require.NoError(s.T, os.Rename(s.Path("mnt/"+name), s.Path("mnt/.staging/"+name)))
		s.Await("the kernel has caught up", func() bool { return s.Exists("mnt/.staging/"+name) == (s.origins[name] != name) })
	})
}

func (s *simulation) truncate() {
	s.onExisting(func(name string) {
		size := s.random.IntN(12_000)
		require.NoError(s.T, os.Truncate(s.Path("mnt/"+name), int64(size)))
		if size != len(s.files[name]) {
			s.edited(name, (s.files[name] + string(make([]byte, size)))[:size])
		}
	})
}

func (s *simulation) rename() {
	s.onExisting(func(from string) {
		to, content, origin := s.anyName(), s.files[from], s.origins[from]
		require.NoError(s.T, os.Rename(s.Path("mnt/"+from), s.Path("mnt/"+to)))
		delete(s.files, from)
		delete(s.origins, from)
		s.files[to], s.origins[to] = content, origin
	})
}

func (s *simulation) remove() {
	s.onExisting(func(name string) {
		require.NoError(s.T, os.Remove(s.Path("mnt/"+name)))
		delete(s.files, name)
		delete(s.origins, name)
	})
}

// takeBack starts from a new file, since taking back a rename also concerns the old name.
func (s *simulation) takeBack() {
	name := s.anyName()
	s.Write("mnt/.staging/.new", nil)
	require.NoError(s.T, os.Rename(s.Path("mnt/.staging/.new"), s.Path("mnt/.staging/"+name)))
	require.NoError(s.T, os.Remove(s.Path("mnt/.staging/"+name)))
	delete(s.files, name)
	delete(s.origins, name)
	if content, wasPacked := s.packed[name]; wasPacked {
		s.files[name], s.origins[name] = content, name
	}
}

// packAndRemount first gives every .bin a true sidecar and removes the others, so that the pack has to succeed.
func (s *simulation) packAndRemount() {
	for _, name := range slices.Sorted(maps.Keys(s.files)) {
		stem, suffix, _ := strings.Cut(name, ".")
		switch _, hasData := s.files[stem+".bin"]; {
		case suffix == "bin":
			if text := s.trueSidecar(stem); s.files[stem+".json"] != text {
				s.put("mnt/", stem+".json", []byte(text))
			}
		case suffix != "json":
			delete(s.files, name) // The pack drops scratch.
		case !hasData && stem != "__metadata__":
			require.NoError(s.T, os.Remove(s.Path("mnt/"+name)))
			delete(s.files, name)
		}
	}
	s.Run("ztfs umount --allow empty mnt")
	s.packed = s.files
	s.remount()
}

func (s *simulation) discardAndRemount() {
	s.Run("ztfs umount --discard mnt")
	s.remount()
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
