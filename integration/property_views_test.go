package integration

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
)

// simulatedViews gives what each view shows of a tensor of bytes.
var simulatedViews = map[string]func(data []byte) []byte{
	".as/float32/":  func(data []byte) []byte { return data },
	".slice/::-1/":  func(data []byte) []byte { slices.Reverse(data); return data },
	".slice/1:/":    func(data []byte) []byte { return data[min(len(data), 1):] },
	".rank/1-of-2/": func(data []byte) []byte { return data[(len(data)+1)/2:] },
}

// sighting is a file of a view as it was when last opened.
type sighting struct {
	file    *os.File
	content string
	second  int64
}

func (s *simulation) trueSidecar(stem string) string {
	return strings.Replace(sidecar(strings.ReplaceAll(stem, "%2F", "/"), len(s.files[stem+".bin"])), "uint8", "int8", 1)
}

// onTensor runs do if a name picked at random has data, after giving it a true sidecar.
func (s *simulation) onTensor(do func(stem, view string, shown []byte)) {
	stem := pick(s, []string{"a", "b", "c", "d%2Fe"})
	data, exists := s.files[stem+".bin"]
	if !exists {
		return
	}
	if text := s.trueSidecar(stem); s.files[stem+".json"] != text {
		s.put("mnt/", stem+".json", []byte(text))
	}
	view := pick(s, slices.Sorted(maps.Keys(simulatedViews)))
	do(stem, "mnt/"+view, simulatedViews[view]([]byte(data)))
}

// look leaves the file open and unread, for a later look at the same path.
func (s *simulation) look() {
	s.onTensor(func(stem, view string, shown []byte) {
		require.True(s.T, strings.HasSuffix(string(s.Read(view+".npy/"+stem+".npy")), string(shown)))
		path := view + stem + ".bin"
		file, err := os.Open(s.Path(path))
		require.NoError(s.T, err)
		info, err := file.Stat()
		require.NoError(s.T, err)
		require.EqualValues(s.T, len(shown), info.Size())
		now := sighting{file, string(shown), info.ModTime().Unix()}
		if before, seen := s.sightings[path]; seen {
			require.True(s.T, before.content == now.content || before.second != now.second, "%s has changed, but its time has not", path)
			s.finishLook(path)
		}
		s.sightings[path] = now
	})
}

// finishLook must get what the file held when it was opened, unless that has been overwritten in place.
func (s *simulation) finishLook(path string) {
	then := s.sightings[path]
	delete(s.sightings, path)
	if data, err := io.ReadAll(then.file); !errors.Is(err, syscall.EIO) || !strings.Contains(s.Log(), "overwritten") {
		require.NoError(s.T, err)
		require.Equal(s.T, then.content, string(data), path)
	}
	require.NoError(s.T, then.file.Close())
}

func (s *simulation) finishLooks() {
	for path := range s.sightings {
		s.finishLook(path)
	}
}

func (s *simulation) copyViewBack() {
	s.onTensor(func(stem, view string, shown []byte) {
		dir := pick(s, []string{"mnt/", "mnt/.staging/"})
		for _, suffix := range pick(s, [][]string{{".bin", ".json"}, {".json", ".bin"}}) {
			s.put(dir, stem+suffix, s.Read(view+stem+suffix))
		}
		require.Equal(s.T, string(shown), s.files[stem+".bin"])
		require.Equal(s.T, s.trueSidecar(stem), s.files[stem+".json"])
	})
}
