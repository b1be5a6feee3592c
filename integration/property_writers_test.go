package integration

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/integration/internal/harness"
	"ztfs/mmapio"
)

// Several processes edit one bfloat16 tensor at once. Each owns every fourth element, so they share every page.
const (
	writerVariable = "ZTFS_TEST_WRITER"
	writerCount    = 4
	writerRounds   = 150
	sharedElements = 3 * 2048
)

// form is a file that ends with the shared tensor's elements, which have width bytes there.
type form struct {
	path  string
	width int
}

var (
	writableForms = []form{{"w.bin", 2}, {".staging/w.bin", 2}, {".as/float32/w.bin", 4}, {".npy/w.npy", 4}}
	readableForms = []form{{"w.bin", 2}, {".as/float32/w.bin", 4}, {".npy/w.npy", 4}, {".export/model.safetensors", 2}}
)

func (f form) offset(size, element int) int { return size - (sharedElements-element)*f.width }

// encode takes a value that bfloat16 holds exactly.
func (f form) encode(value float32) []byte {
	return binary.LittleEndian.AppendUint32(nil, math.Float32bits(value))[4-f.width:]
}

// round is one open, some writes and a close, and then a look at the result.
type round struct {
	through, shownBy form
	mapped           bool
	values           map[int]float32
}

func roundsOf(writer int) []round {
	random := rand.New(rand.NewPCG(uint64(writer), 1))
	rounds := make([]round, writerRounds)
	for i := range rounds {
		rounds[i] = round{
			through: writableForms[random.IntN(len(writableForms))],
			shownBy: readableForms[random.IntN(len(readableForms))],
			mapped:  random.IntN(2) == 0,
			values:  map[int]float32{},
		}
		for range 20 {
			rounds[i].values[random.IntN(sharedElements/writerCount)*writerCount+writer] = float32(random.IntN(256))
		}
	}
	return rounds
}

func (r round) write(dir string) error {
	flag := os.O_WRONLY
	if r.mapped {
		flag = os.O_RDWR
	}
	file, err := os.OpenFile(filepath.Join(dir, r.through.path), flag, 0)
	if err != nil {
		return err
	}
	info, err := file.Stat()
	if err != nil {
		return err
	}
	size := int(info.Size())
	if r.mapped {
		err = withMapping(file, size, syscall.PROT_READ|syscall.PROT_WRITE, func(mapping []byte) error {
			for element, value := range r.values {
				copy(mapping[r.through.offset(size, element):], r.through.encode(value))
			}
			return nil
		})
		return errors.Join(err, file.Close())
	}
	for element, value := range r.values {
		if _, err := file.WriteAt(r.through.encode(value), int64(r.through.offset(size, element))); err != nil {
			return err
		}
	}
	return file.Close()
}

func (f form) check(data []byte, values map[int]float32) error {
	for element, value := range values {
		if got := data[f.offset(len(data), element):][:f.width]; string(got) != string(f.encode(value)) {
			return fmt.Errorf("element %d of %s is %x, after %v was written", element, f.path, got, value)
		}
	}
	return nil
}

// runWriter is the whole life of a writing process, whose working directory has the mount.
func runWriter(writer int) error {
	written := map[int]float32{}
	for i, r := range roundsOf(writer) {
		if err := r.write("mnt"); err != nil {
			return fmt.Errorf("round %d: %w", i, err)
		}
		for element, value := range r.values {
			written[element] = value
		}
		data, err := os.ReadFile("mnt/" + r.shownBy.path)
		if errors.Is(err, syscall.EIO) && r.shownBy.path != "w.bin" {
			continue // A view keeps its version or fails, and another writer has overwritten that version.
		} else if err == nil {
			err = r.shownBy.check(data, written)
		}
		if err != nil {
			return fmt.Errorf("round %d, through %s: %w", i, r.through.path, err)
		}
	}
	return nil
}

// exitIfWriter turns the test binary into a writing process, if it was started as one.
func exitIfWriter() {
	writer, err := strconv.Atoi(os.Getenv(writerVariable))
	if err != nil {
		return
	}
	if err := runWriter(writer); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	os.Exit(0)
}

func TestProcessesThatShareAFileLoseNoWrite(t *testing.T) {
	t.Parallel()
	s := harness.NewWithFUSE(t)
	zeros := model.NewTensor("w", convert.BFloat16, []int64{sharedElements}, mmapio.Zeros(2*sharedElements))
	s.WriteModel("m.safetensors", &model.Of(zeros).Container)
	s.Mount("--rw m.safetensors", "mnt")
	s.Run("head -c 2 /dev/zero | dd of=mnt/w.bin conv=notrunc") // Now it is in .staging/ too.
	self, err := os.Executable()
	require.NoError(t, err)

	var processes errgroup.Group
	want := map[int]float32{}
	for writer := range writerCount {
		for _, r := range roundsOf(writer) {
			for element, value := range r.values {
				want[element] = value
			}
		}
		command := exec.CommandContext(t.Context(), self)
		command.Dir, command.Env = s.Path("."), append(os.Environ(), fmt.Sprint(writerVariable, "=", writer))
		processes.Go(func() error {
			said, err := command.CombinedOutput()
			assert.NoError(t, err, "writer %d: %s", writer, said)
			return err
		})
	}
	require.NoError(t, processes.Wait(), s.Log())
	for _, f := range readableForms {
		require.NoError(t, f.check(s.Read("mnt/"+f.path), want))
	}
	s.Run("ztfs umount mnt")
	require.NoError(t, readableForms[0].check([]byte(s.Unpacked("m.safetensors")["w.bin"]), want))
}
