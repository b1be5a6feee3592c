package crashsim

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	sector = 512
	block  = 4 << 10
)

// Luck chooses one of n outcomes. The first keeps the least of what was not synced, and the last keeps all.
type Luck func(n int) int

// LoseAll keeps only what was synced.
func LoseAll(int) int { return 0 }

// KeepAll is a crash of the process alone.
func KeepAll(n int) int { return n - 1 }

// Seeded loses some of it. Half of the seeds lose little, since one loss often hides the others.
func Seeded(seed uint64) Luck {
	random := rand.New(rand.NewPCG(seed, 0))
	mild := random.IntN(2) == 0
	return func(n int) int {
		if mild && random.IntN(4) > 0 {
			return n - 1
		}
		return random.IntN(n)
	}
}

// Image is the content of a folder, by path. A folder's data is nil.
type Image map[string]version

// Crash returns what a power cut at a moment leaves.
func (r *Recorder) Crash(moment int, luck Luck) Image {
	names := map[*node]map[string]*node{}
	for _, c := range r.changes {
		if c.moment > moment || c.durable > moment && luck(2) == 0 {
			continue
		}
		delete(names[c.from.dir], c.from.name)
		if dir := c.to.dir; dir != nil {
			if names[dir] == nil {
				names[dir] = map[string]*node{}
			}
			names[dir][c.to.name] = c.node
		}
	}
	image := Image{}
	var add func(path string, dir *node)
	add = func(path string, dir *node) {
		for _, name := range slices.Sorted(maps.Keys(names[dir])) {
			if n, path := names[dir][name], filepath.Join(path, name); n.names == nil {
				image[path] = n.crash(moment, luck)
			} else {
				image[path] = version{}
				add(path, n)
			}
		}
	}
	add("", r.top)
	return image
}

func (n *node) crash(moment int, luck Luck) version {
	synced := -1
	for _, sync := range n.syncs {
		if sync < moment {
			synced = sync
		}
	}
	var possible []version
	for _, v := range n.versions {
		if v.moment <= synced {
			possible = possible[:0]
		}
		if v.moment <= moment {
			possible = append(possible, v)
		}
	}
	pick := func() version { return possible[luck(len(possible))] }
	if len(possible) == 1 || slices.ContainsFunc(possible[1:], func(v version) bool { return v.moved }) {
		return pick()
	}
	torn := version{data: make([]byte, len(pick().data)), time: pick().time}
	for off := 0; off < len(torn.data); off += sector {
		if from := pick().data; off < len(from) {
			copy(torn.data[off:min(off+sector, len(torn.data))], from[off:])
		}
	}
	return torn
}

// halfShifts returns the states through which a file passes if call shifted its blocks. Both
// inserting and collapsing move a hole through it, one extent at a time, while it has the larger size.
func halfShifts(call string, before version, after *version) (states []version) {
	if !strings.HasPrefix(call, "insert ") && !strings.HasPrefix(call, "collapse ") {
		return nil
	}
	after.moved = true
	short, hole := before.data, len(after.data)-len(before.data)
	if hole < 0 {
		short, hole = after.data, -hole
	}
	for at := block; at < len(short)+block; at += 3 * block {
		at := min(at, len(short))
		data := slices.Concat(short[:at], make([]byte, hole), short[at:])
		states = append(states, version{moment: after.moment, data: data, time: after.time, moved: true})
	}
	return states
}

// Digest is equal for equal images.
func (image Image) Digest() string {
	var digest strings.Builder
	for _, path := range slices.Sorted(maps.Keys(image)) {
		v := image[path]
		fmt.Fprintln(&digest, path, len(v.data), crc32.ChecksumIEEE(v.data), v.time.UnixNano())
	}
	return digest.String()
}

// Restore makes the image the content of root. Blocks of zeros become holes.
func (image Image) Restore(t testing.TB, root string) {
	entries, err := os.ReadDir(root)
	require.NoError(t, err)
	for _, entry := range entries {
		require.NoError(t, os.RemoveAll(filepath.Join(root, entry.Name())))
	}
	for _, name := range slices.Sorted(maps.Keys(image)) {
		path, v := filepath.Join(root, name), image[name]
		if v.data == nil {
			require.NoError(t, os.Mkdir(path, 0o700))
		} else {
			writeSparse(t, path, v.data)
			require.NoError(t, os.Chtimes(path, time.Time{}, v.time))
		}
	}
}

func writeSparse(t testing.TB, path string, data []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(t, err)
	require.NoError(t, file.Truncate(int64(len(data))))
	for off := 0; off < len(data); off += block {
		if part := data[off:min(off+block, len(data))]; bytes.Count(part, []byte{0}) < len(part) {
			_, err = file.WriteAt(part, int64(off))
			require.NoError(t, err)
		}
	}
	require.NoError(t, file.Close())
}
