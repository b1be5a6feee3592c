package integration

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

// withHalves returns a shell in which m.safetensors has w, a MiB of float16 zeros that was written long ago.
func withHalves(t *testing.T) *harness.Shell {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	zeros := model.NewTensor("w", convert.Float16, []int64{512, 1024}, mmapio.Zeros(1<<20))
	s.WriteModel("m.safetensors", &model.Of(zeros).Container)
	s.Run("touch -d yesterday m.safetensors")
	for name, value := range map[string]float32{"one": 1, "huge": 1e9} {
		s.Write(name, binary.LittleEndian.AppendUint32(nil, math.Float32bits(value)))
	}
	return s
}

const intoElement1000 = " of=mnt/.as/float32/w.bin bs=4 seek=1000 conv=notrunc"

func element1000(data []byte) string { return string(data[2000:2002]) }

func TestEditThroughAViewShowsEverywhereAndSurvivesACrash(t *testing.T) {
	s := withHalves(t)
	daemon := s.Mount("--rw --in-place m.safetensors", "mnt")
	s.Run("cp -p mnt/w.bin before; dd if=one" + intoElement1000 + "; test mnt/w.bin -nt before")
	assert.Equal(t, "\x00\x3c", element1000(s.Read("mnt/w.bin")))
	assert.Equal(t, "\x80\x3f", element1000(s.Read("mnt/.as/bfloat16/w.bin")))
	assert.Equal(t, "w.bin\n", s.Run("ls mnt/.staging").Stdout)
	s.Kill(daemon)
	s.Run(plainUmount("mnt"))
	assert.Regexp(t, `; \d\.\d KiB written`, s.Run("ztfs commit m.safetensors").Stdout)
	assert.Equal(t, "\x00\x3c", element1000([]byte(s.Unpacked("m.safetensors")["w.bin"])))
}

func TestMappingOfAViewThatOutlivesItsDescriptorIsPacked(t *testing.T) {
	s := withHalves(t)
	s.Mount("--rw m.safetensors", "mnt")
	for _, ending := range []string{"true", "ztfs umount mnt; ztfs mount -q m.safetensors mnt"} {
		s.Run("head -c 2097152 /dev/zero >mnt/.as/float32/w.bin")
		file, err := os.OpenFile(s.Path("mnt/.as/float32/w.bin"), os.O_RDWR, 0)
		require.NoError(t, err)
		require.NoError(t, withMapping(file, 8192, syscall.PROT_READ|syscall.PROT_WRITE, func(mapping []byte) error {
			defer copy(mapping[4000:], s.Read("one"))
			return file.Close()
		}))
		s.Run(ending)
		s.Daemon("mnt")
		assert.Equal(t, "\x00\x3c", element1000(s.Read("mnt/w.bin")))
	}
}

func TestValueThatDoesNotFitIsKeptAcrossACrash(t *testing.T) {
	s := withHalves(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "dd if=huge"+intoElement1000, "Invalid argument")
	s.Fails(1, "ztfs umount mnt", ".as/float32/w.bin", "element 1000", "--allow overflow", "stays mounted")
	s.Kill(daemon)
	s.Run(plainUmount("mnt"))
	s.Fails(1, "ztfs commit m.safetensors", "element 1000")
	s.Run("ztfs commit m.safetensors --allow overflow")
	assert.Equal(t, "\xff\x7b", element1000([]byte(s.Unpacked("m.safetensors")["w.bin"])))

	s.Mount("--rw m.safetensors", "mnt")
	s.Fails(1, "cp one mnt/.as/float32/w.bin; ztfs umount mnt", "it has 4 bytes", "w.float32.draft")
	s.Run("head -c 2097152 /dev/zero >mnt/.as/float32/w.bin; ztfs umount mnt")
	assert.Equal(t, "\x00\x00", element1000([]byte(s.Unpacked("m.safetensors")["w.bin"])))
}

func TestFileThatIsOpenWhenTheDaemonDiesIsIncomplete(t *testing.T) {
	for _, name := range []string{"w.bin", ".npy/w.npy"} {
		t.Run(name, func(t *testing.T) {
			s := withHalves(t)
			daemon := s.Mount("--rw m.safetensors", "mnt")
			file, err := os.OpenFile(s.Path("mnt/"+name), os.O_WRONLY, 0)
			require.NoError(t, err)
			s.Run("cp mnt/w.json closed; cat closed >mnt/w.json")
			assert.NotContains(t, s.Run("ztfs status mnt").Stdout, "incomplete")

			copied, err := syscall.Dup(int(file.Fd()))
			require.NoError(t, err)
			require.NoError(t, syscall.Close(copied))
			_, err = os.Stat(file.Name()) // It must not spare the write its own question.
			require.NoError(t, err)
			_, err = file.WriteAt([]byte("cached"), 2000)
			require.NoError(t, err)
			s.Kill(daemon)
			require.Error(t, file.Close())
			s.Run(plainUmount("mnt"))
			s.Fails(1, "ztfs commit m.safetensors", "incomplete: w.bin;", "--allow incomplete")
		})
	}
}

func TestFileThatIsMappedWhenTheDaemonDiesIsIncomplete(t *testing.T) {
	s := withHalves(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	s.Run("cp mnt/w.json closed; cat closed >mnt/w.json; cp mnt/w.bin cached")
	file, err := os.OpenFile(s.Path("mnt/w.bin"), os.O_RDWR, 0)
	require.NoError(t, err)
	require.NoError(t, withMapping(file, 4096, syscall.PROT_WRITE, func(mapping []byte) error {
		err := file.Close()
		copy(mapping, "cached")
		s.Kill(daemon)
		return err
	}))
	s.Run(plainUmount("mnt"))
	s.Fails(1, "ztfs commit m.safetensors", "incomplete: w.bin;", "--allow incomplete")
}

func TestCopyThatTheFormatCannotHoldIsSaidOnce(t *testing.T) {
	s := withSample(t, "m.safetensors")
	var tensors []*model.Tensor
	for i := range 30 {
		tensors = append(tensors, modeltest.Random(fmt.Sprint("w", i), convert.Q8_0, 2, 32))
	}
	s.WriteModel("q.gguf", &model.Of(tensors...).Container)
	s.Mount("q.gguf", "from")
	s.Mount("--rw m.safetensors", "mnt")
	status := s.Run("cp from/w* mnt/; ztfs status mnt").Stdout
	assert.Contains(t, status, "the pack would fail: 30 tensors (w0, w1, w2, w3, w4 and 25 more): safetensors cannot hold q8_0")
	assert.Equal(t, 1, strings.Count(status, "cannot hold"))
}

func TestEndlessWriterLearnsThatTheDaemonHasDied(t *testing.T) {
	s := withHalves(t)
	daemon := s.Mount("--rw m.safetensors", "mnt")
	file, err := os.OpenFile(s.Path("mnt/w.bin"), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	s.Kill(daemon)
	s.Await("a write fails", func() bool {
		_, err := file.WriteAt(make([]byte, 4096), 0)
		return err != nil
	})
}
