package integration

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
)

// load chooses a size: the full one if ZTFS_FULL_LOAD is set.
func load(modest, full int) int {
	if os.Getenv("ZTFS_FULL_LOAD") != "" {
		return full
	}
	return modest
}

// withMapping passes use a shared mapping.
func withMapping(file *os.File, size, protection int, use func([]byte) error) error {
	mapping, err := unix.Mmap(int(file.Fd()), 0, size, protection, unix.MAP_SHARED)
	if err != nil {
		return err
	}
	return errors.Join(use(mapping), unix.Munmap(mapping))
}

// readMapped reads a whole file through a mapping.
func readMapped(path string) (data []byte, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	err = withMapping(file, int(info.Size()), unix.PROT_READ, func(mapping []byte) error {
		data = bytes.Clone(mapping)
		return nil
	})
	return data, err
}

// A sight is a way to look at a bfloat16 matrix of 256 columns, and what it must show.
type sight struct {
	path   string
	expect func(data []byte) []byte
}

const rowBytes = 512

func widen(data []byte) []byte {
	wide := make([]byte, 2*len(data))
	for i := 0; i < len(data); i += 2 {
		wide[2*i+2], wide[2*i+3] = data[i], data[i+1]
	}
	return wide
}

func randomSight(r *rand.Rand) sight {
	row := r.IntN(100)
	sights := []sight{
		{"", func(data []byte) []byte { return data }},
		{".as/float32/", widen},
		{".rank/1-of-2/", func(data []byte) []byte { return data[len(data)/2:] }},
		{fmt.Sprintf(".slice/%d:/", row), func(data []byte) []byte { return data[row*rowBytes:] }},
		{fmt.Sprintf(".as/f32/.slice/%d/", row), func(data []byte) []byte { return widen(data[row*rowBytes:][:rowBytes]) }},
	}
	return sights[r.IntN(len(sights))]
}

// Each reader must see one whole version of a tensor, no older than the last that was in place when it began.
func TestReadersSeeWholeVersionsWhileAWriterEdits(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	const readers, stable = 64, 8
	matrix := func(name string) *model.Tensor { return modeltest.Random(name, convert.BFloat16, 160, rowBytes/2) }
	c, versions := &model.Container{Tensors: []*model.Tensor{matrix("edited")}}, map[string][][]byte{}
	for i := range stable {
		c.Tensors = append(c.Tensors, matrix(fmt.Sprint("stable", i)))
	}
	for _, tensor := range c.Tensors {
		versions[tensor.Name] = [][]byte{modeltest.Bytes(t, tensor.Data())}
	}
	for i := range load(10, 200) {
		versions["edited"] = append(versions["edited"], modeltest.Bytes(t, matrix(fmt.Sprint(i)).Data()))
	}
	s.WriteModel("plain.zt", c)
	s.Run("ztfs convert plain.zt m.zt --compress zstd")
	s.Mount("--rw --cache-size 1MiB m.zt", "mnt")

	var current, reads atomic.Int64
	var done atomic.Bool
	look := func(r *rand.Rand) error {
		name, oldest, sight, read := "edited", current.Load(), randomSight(r), os.ReadFile
		if r.IntN(2) == 0 {
			name, oldest = c.Tensors[1+r.IntN(stable)].Name, 0
		}
		if r.IntN(2) == 0 {
			read = readMapped
		}
		got, err := read(s.Path("mnt/" + sight.path + name + ".bin"))
		if err != nil {
			return err
		}
		for _, version := range versions[name][oldest:min(int(current.Load())+2, len(versions[name]))] {
			if bytes.Equal(got, sight.expect(version)) {
				return nil
			}
		}
		return fmt.Errorf("%s%s.bin shows no version from %d on", sight.path, name, oldest)
	}
	var group errgroup.Group
	for i := range readers {
		group.Go(func() (err error) {
			defer done.Store(true)
			for r := rand.New(rand.NewPCG(1, uint64(i))); err == nil && !done.Load(); reads.Add(1) {
				err = look(r)
			}
			return err
		})
	}
	defer done.Store(true)
	for i, version := range versions["edited"][1:] {
		s.Write("mnt/edited.tmp", version)
		require.NoError(t, os.Rename(s.Path("mnt/edited.tmp"), s.Path("mnt/edited.bin")))
		current.Add(1)
		s.Await("the readers have had a turn", func() bool { return done.Load() || reads.Load() > int64((i+1)*readers) })
	}
	done.Store(true)
	require.NoError(t, group.Wait(), s.Log())
	s.Run("ztfs umount mnt")
	assert.True(t, bytes.Equal(versions["edited"][current.Load()], []byte(s.Run("ztfs cat m.zt edited.bin").Stdout)))
	t.Log(reads.Load(), "reads")
}

// exerciser does the same to a file and to a plain buffer, as fsx does.
type exerciser struct {
	*rand.Rand
	noise *rand.ChaCha8
	file  *os.File
	want  []byte
}

func (x *exerciser) resize(size int) {
	x.want = append(x.want[:min(size, len(x.want))], make([]byte, max(size-len(x.want), 0))...)
}

func (x *exerciser) step() error {
	const largest = 400_000
	off, p := x.IntN(largest), make([]byte, 1+x.IntN(1<<x.IntN(17)))
	_, _ = x.noise.Read(p) // It cannot fail.
	switch op := x.IntN(10); {
	case op == 0:
		x.resize(off)
		return x.file.Truncate(int64(off))
	case op < 4 || off >= len(x.want):
		x.resize(max(len(x.want), off+len(p)))
		copy(x.want[off:], p)
		_, err := x.file.WriteAt(p, int64(off))
		return err
	case op < 7:
		copy(x.want[off:], p)
		return withMapping(x.file, len(x.want), unix.PROT_READ|unix.PROT_WRITE, func(mapping []byte) error {
			copy(mapping[off:], p)
			return nil
		})
	}
	p = p[:min(len(p), len(x.want)-off)]
	if _, err := x.file.ReadAt(p, int64(off)); err != nil || bytes.Equal(p, x.want[off:][:len(p)]) {
		return err
	}
	return fmt.Errorf("%d bytes at %d differ", len(p), off)
}

// Each round ends in a crash, so that what the next one reads comes from the staging folder and not the kernel's cache.
func TestRandomEditsMatchAPlainBuffer(t *testing.T) {
	s := withSample(t, "m.safetensors")
	noise := rand.NewChaCha8([32]byte{})
	x := &exerciser{Rand: rand.New(noise), noise: noise, want: modeltest.Bytes(t, harness.Sample().Tensors[0].Data())}
	daemon := s.Mount("--rw m.safetensors", "mnt")
	for round := range load(3, 20) {
		var err error
		x.file, err = os.OpenFile(s.Path("mnt/embed.bin"), os.O_RDWR, 0)
		require.NoError(t, err)
		for step := range 5 + round*load(100, 200) {
			require.NoError(t, x.step(), "round %d, step %d", round, step)
		}
		require.NoError(t, x.file.Close())
		s.Kill(daemon)
		s.Try("ztfs umount mnt")
		daemon = s.Mount("--rw --resume m.safetensors", "mnt")
		require.True(t, bytes.Equal(x.want, s.Read("mnt/embed.bin")), "after round %d", round)
	}
	s.Write("mnt/embed.json", fmt.Appendf(nil, `{"dtype": "uint8", "shape": [%d]}`, len(x.want)))
	s.Run("ztfs umount mnt")
	assert.True(t, string(x.want) == s.Unpacked("m.safetensors")["embed.bin"])
}

func needProc(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it looks at the daemon through /proc")
	}
}

// logMemory reports what a daemon holds now, and the most that it has held.
func logMemory(t *testing.T, when string, daemon *os.Process) {
	t.Helper()
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", daemon.Pid))
	var figures []string
	for line := range strings.Lines(string(status)) {
		if strings.HasPrefix(line, "VmHWM") || strings.HasPrefix(line, "RssAnon") {
			figures = append(figures, strings.Fields(line)...)
		}
	}
	t.Log(when, figures)
}

func descriptors(t *testing.T, daemon *os.Process) int {
	open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", daemon.Pid))
	require.NoError(t, err)
	return len(open)
}

func TestManyTensors(t *testing.T) {
	t.Parallel()
	s, count := harness.NewWithFUSE(t), load(5000, 1_000_000)
	header, data := []byte("{"), make([]byte, 0, 4*count)
	for i := range count {
		header = fmt.Appendf(header, `"t%d":{"dtype":"I32","shape":[1],"data_offsets":[%d,%d]},`, i, 4*i, 4*i+4)
		data = append(data, u32(i)...)
	}
	s.Write("m.safetensors", append([]byte(sized(string(header[:len(header)-1])+"}")), data...))
	daemon := s.Mount("--rw m.safetensors", "mnt")
	logMemory(t, "mounted:", daemon)
	assert.Equal(t, fmt.Sprintln(2*count+1), s.Run("ls -U mnt | grep -c .").Stdout)
	for i := count - 1; i > 0; i -= count / 50 {
		require.Equal(t, u32(i), string(s.Read(fmt.Sprintf("mnt/t%d.bin", i))))
		require.Equal(t, u32(i), string(s.Read(fmt.Sprintf("mnt/.slice/0/t%d.bin", i))))
	}
	logMemory(t, "listed and read:", daemon)
	s.Run("printf four > mnt/t7.bin; ztfs umount mnt")
	copy(data[4*7:], "four")
	assert.True(t, bytes.HasSuffix(s.Read("m.safetensors"), data))
}

func TestSparseContainerOf200GiB(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	const size, mark = 200 * gib, "\x80\x3f\x00\x40"
	header := fmt.Sprintf(`{"t":{"dtype":"BF16","shape":[%d,%d],"data_offsets":[0,%d]}}`, size/mib, mib/2, size)
	forged{sized(header), size - int64(len(mark)), mark}.write(s, "m.safetensors")
	daemon := s.Mount("--rw m.safetensors", "mnt")
	for path, want := range map[string]string{
		"t.bin": mark, ".npy/t.npy": string(widen([]byte(mark))), ".slice/-1/t.bin": mark, ".rank/2-of-3/t.bin": mark, ".export/model.gguf": mark,
	} {
		assert.Equal(t, want, s.Run(fmt.Sprintf("tail -c %d mnt/%s", len(want), path)).Stdout, path)
	}
	s.Run(fmt.Sprintf("cmp -n %d mnt/t.bin /dev/zero", load(16*mib, 4*gib)))

	s.Run(fmt.Sprintf("printf ab | dd of=mnt/t.bin bs=1 seek=%d conv=notrunc", size-6))
	assert.Equal(t, "\x00\x00ab"+mark, s.Run("tail -c 8 mnt/.slice/-1/t.bin").Stdout)
	s.Run("test $(du -sk m.safetensors.staging | cut -f1) -lt 1024")
	logMemory(t, "read and edited:", daemon)
	s.Run("ztfs umount --discard mnt")
}

func TestMountsLeaveNothingBehind(t *testing.T) {
	needProc(t)
	s := withSample(t, "plain.zt")
	s.Run("ztfs convert plain.zt m.zt --compress zstd; rm plain.zt; mkdir temp")
	s.Env = append(s.Env, "TMPDIR="+s.Path("temp"), "XDG_CACHE_HOME="+s.Path("temp"))
	endings := []string{
		"cat mnt/.as/float16/embed.bin >/dev/null; ztfs umount mnt",
		"head -c 256 /dev/urandom >mnt/layer.bias.bin; ztfs umount mnt",
		"rm mnt/embed.bin; ztfs umount --discard mnt",
		"head -c 256 /dev/urandom >mnt/layer.bias.bin; " + plainUmount("mnt"),
	}
	for i := range load(2*len(endings), 500) {
		daemon := s.Mount("--rw m.zt", "mnt")
		s.Run(endings[i%len(endings)])
		s.AwaitExit(daemon)
		require.False(t, s.Mounted("mnt"))
	}
	assert.Equal(t, "./m.zt\n", s.Run("find . ! -type d -o -name '*.staging'").Stdout)
	assert.Empty(t, s.Run("find "+s.State+" -type s").Stdout)
	s.Run("ztfs verify m.zt")
}

func TestViewsAndEditsLeaveNoDescriptorOpen(t *testing.T) {
	needProc(t)
	s := withSample(t, "m.safetensors")
	want := modeltest.Bytes(t, harness.Sample().Tensors[0].Data())
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Write("mnt/embed.bin", want)
	before, slices := descriptors(t, daemon), load(200, 20_000)
	for i := range slices {
		row := i % 512
		got := s.Read(fmt.Sprintf("mnt/.slice/%d,:%d/embed.bin", row, rowBytes+i))
		require.Equal(t, want[row*rowBytes:][:rowBytes], got)
		if i%10 == 0 {
			s.Write("mnt/scratch.tmp", got)
		}
		if (i+1)%(slices/5) == 0 {
			logMemory(t, fmt.Sprint(i+1, " slices:"), daemon)
		}
	}
	s.Await("the descriptors are closed", func() bool { return descriptors(t, daemon) <= before })
}

// A file that is opened for writing alone goes round the kernel's cache, which others fill meanwhile.
func TestReadersSeeEveryDirectWrite(t *testing.T) {
	s := withSample(t, "m.safetensors")
	s.Mount("--rw m.safetensors", "mnt")
	writer, err := os.OpenFile(s.Path("mnt/new.bin"), os.O_WRONLY|os.O_CREATE, 0o644)
	require.NoError(t, err)
	defer writer.Close()
	noise := rand.NewChaCha8([32]byte{})
	x := &exerciser{Rand: rand.New(noise), noise: noise}
	x.file, err = os.OpenFile(writer.Name(), os.O_RDWR, 0)
	require.NoError(t, err)
	defer x.file.Close()
	for step := range load(200, 5000) {
		off, p := x.IntN(len(x.want)+5000), make([]byte, 1+x.IntN(20_000))
		_, _ = noise.Read(p) // It cannot fail.
		var racing sync.WaitGroup
		racing.Go(func() { _, _ = x.file.ReadAt(make([]byte, len(p)), int64(off)) }) // It may see either version.
		_, err = writer.WriteAt(p, int64(off))
		racing.Wait()
		require.NoError(t, err)
		x.resize(max(len(x.want), off+len(p)))
		copy(x.want[off:], p)
		require.True(t, bytes.Equal(x.want, s.Read("mnt/new.bin")), "step %d", step)
		require.NoError(t, x.step(), "step %d", step)
	}
}
