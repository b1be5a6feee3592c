package tree

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs/internal/listing"
	"ztfs/internal/modeltest"
	"ztfs/mmapio"
)

func text(name, data string) *model.Tensor {
	return model.NewTensor(name, convert.Uint8, []int64{int64(len(data))}, mmapio.Bytes([]byte(data)))
}

// The values 1.5 and -2, in two types of one size.
const asBFloat16, asFloat16 = "\xc0\x3f\x00\xc0", "\x00\x3e\x00\xc0"

func bfloat16s(count int) (tensors []*model.Tensor) {
	for i := range count {
		tensors = append(tensors, model.NewTensor(fmt.Sprint("w", i), convert.BFloat16, []int64{2}, mmapio.Bytes([]byte(asBFloat16))))
	}
	return tensors
}

func TestViewIsCopiedBackRightInAnyOrder(t *testing.T) {
	const view = ".as/float16/"
	for name, between := range map[string]func(u user, copied string){
		"alone":              func(user, string) {},
		"stat of the source": func(u user, copied string) { u.lookup(view + copied) },
		"other views":        func(u user, _ string) { u.list(".export"); u.list(".npy") },
		"other edits":        func(u user, copied string) { u.write("__files__/log", copied) },
		"checkpoints":        func(u user, _ string) { require.NoError(t, u.Area.Sync()) },
	} {
		for _, order := range []string{
			"w0.bin w0.json w1.bin w1.json",
			"w0.json w1.json w0.bin w1.bin",
			"w0.bin w1.json w0.bin w0.json w1.json w1.bin", // interrupted, and started again
			"w0.json w0.bin w1.bin w1.json w0.json w0.bin w1.bin w1.json",
		} {
			u := newUser(t, ReadWrite, bfloat16s(2)...)
			for file := range strings.FieldsSeq(order) {
				u.write(file, u.read(view+file))
				between(u, file)
			}
			for _, tensor := range []string{"w0", "w1", view + "w0", view + "w1"} {
				require.Equal(t, asFloat16, u.read(tensor+".bin"), "%s, with %s", order, name)
				require.Contains(t, u.read(tensor+".json"), `"float16"`)
			}
		}
	}
}

func TestCopyingAViewBackTakesOneSnapshot(t *testing.T) {
	for _, view := range []string{".as/float16/", ".as/float64/", ".slice/::-1/", ".rank/0-of-2/", ".npy/"} {
		u := newUser(t, ReadWrite, bfloat16s(5)...)
		for _, file := range slices.Clone(u.list(view)) {
			if u.lookup(view+file).Data != nil {
				u.write("."+file+".part", u.read(view+file)) // as rsync does
				require.NoError(t, u.Rename("."+file+".part", file))
			}
		}
		require.EqualValues(t, 1, u.views.current.serial, view)
	}
}

func TestViewShowsWhatIsNoCopyBack(t *testing.T) {
	u := newUser(t, ReadWrite, append(bfloat16s(1), text("t", "abc"))...)
	u.read(".as/float32/w0.json")
	u.write("w0.json", `{"dtype": "float16", "shape": [2]}`)
	require.Equal(t, "\x00\x00\xf8\x3f\x00\x00\x00\xc0", u.read(".as/float32/w0.bin"), "1.9375 and -2")

	u.write("w0.json", u.read(".slice/None/w0.json"))
	u.write("w0.bin", "edit")
	require.Equal(t, "edit", u.read(".slice/None/w0.bin"), "an edit ends a copy that was half done")

	for _, want := range []string{"cba", "abc", "cba"} {
		u.write("t.bin", u.read(".slice/::-1/t.bin"))
		require.Equal(t, want, u.read("t.bin"))
	}
}

func TestOpenViewKeepsItsVersionAndTheNextHasALaterSecond(t *testing.T) {
	for _, file := range []string{".slice/:/w.bin", ".dense/w.bin", ".npy/w.npy", ".export/model.safetensors"} {
		u := newUser(t, ReadWrite, text("w", "one"))
		var open []*Node
		contents := []string{"one", "two", "six"}
		for i, content := range contents {
			if i > 0 {
				u.write("w.bin", content)
				require.Greater(t, u.lookup(file).Attr().ModTime.Unix(), open[i-1].Attr().ModTime.Unix(), file)
			}
			open = append(open, u.lookup(file))
			require.NoError(t, open[i].Open(false))
		}
		require.NoError(t, u.Remove("w.bin"))
		require.NoError(t, u.Area.Sync())
		for i, node := range open {
			data, err := mmapio.ReadAll(node.Data)
			require.NoError(t, err)
			require.True(t, strings.HasSuffix(string(data), contents[i]), file)
		}
	}
}

func TestRanksAndSlicesNeedNoStage(t *testing.T) {
	u := newUser(t, ReadOnly, text("w", "abcdefghijklmnopqrstuvwxyz"), text("other", "x"))
	var joined string
	for rank := range 26 {
		joined += u.read(fmt.Sprintf(".as/float32/.rank/%d-of-26/.slice/::-1/w.bin", rank))
	}
	require.Equal(t, u.read("w.bin"), joined)
	require.Len(t, u.views.current.recent, 1)
}

func TestFailureThatMayPassIsNeitherAbsenceNorRemembered(t *testing.T) {
	s, calls := &snapshot{root: newStage(nil, step.Start(&model.Model{}, step.Env{}), listing.New(&model.Model{}))}, 0
	for cause, lasting := range map[error]bool{mmapio.ErrTemporary: false, mmapio.ErrCorrupt: true} {
		calls = 0
		for range 2 {
			_, err := s.cached(cause.Error(), func() (*stage, error) { calls++; return nil, absent("view", cause) })
			require.Equal(t, lasting, errors.Is(err, fs.ErrNotExist))
		}
		require.Equal(t, lasting, calls == 1)
	}
}

func TestEditingTensorAfterTensorTakesOneSnapshotOfTheModel(t *testing.T) {
	u := newUser(t, ReadWrite, bfloat16s(5)...)
	u.lookup(".npy")
	first := u.views.current
	for i := range 5 {
		array := fmt.Sprintf("w%d.npy", i)
		edited := strings.TrimSuffix(u.read(".npy/"+array), "\xc0") + "\x40"
		u.write(array, edited)
		require.Equal(t, edited, u.read(".npy/"+array))
		require.Equal(t, "\x00\x3e\x00\x40", u.read(fmt.Sprintf(".as/float16/w%d.bin", i)), "1.5 and 2")
	}
	require.Same(t, first, u.views.current)

	require.NoError(t, u.Rename("w0.npy", "v.npy"))
	require.Equal(t, asFloat16, u.read(".as/float16/w0.bin"))
	require.Contains(t, u.list(".npy"), "v.npy")
}

func TestViewsOfOneSizeDifferInTime(t *testing.T) {
	u := newUser(t, ReadOnly, bfloat16s(1)...)
	seconds := map[int64]bool{}
	for _, view := range []string{"", ".as/float16/", ".as/bfloat16/", ".slice/::-1/"} {
		seconds[u.lookup(view+"w0.bin").Attr().ModTime.Unix()] = true
	}
	require.Len(t, seconds, 4)
}

func TestClosedFilesHoldNoMetadata(t *testing.T) {
	u := newUser(t, ReadOnly, text("w", "abcd"))
	for _, name := range []string{".export/model.safetensors", listing.MetadataFile} {
		closed, open := u.lookup(".rank/0-of-2/"+name), u.lookup(".rank/1-of-2/"+name)
		want := modeltest.Bytes(t, closed.Data)
		require.NoError(t, open.Open(false))
		u.lookup(".dense/" + name)
		runtime.GC()
		require.Nil(t, closed.Data.(*rebuilt).built.Value(), name)
		require.NotNil(t, open.Data.(*rebuilt).built.Value(), name)
		require.Equal(t, want, modeltest.Bytes(t, closed.Data))
	}
}
