package fs

import (
	"fmt"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"ztfs/fs/internal/disk"
)

// failing returns d, except that a call fails if fails says so of its number, counted from 1 once armed is set.
func failing(d disk.Disk, armed *atomic.Bool, fails func(n int) bool) disk.Disk {
	var calls atomic.Int64
	inner := d.Intercept
	d.Intercept = func(call, path string) error {
		if armed.Load() && fails(int(calls.Add(1))) {
			return syscall.EIO
		} else if inner != nil {
			return inner(call, path)
		}
		return nil
	}
	return d
}

func TestEveryCallOfThePackFailsInTurn(t *testing.T) {
	for name, j := range jobs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			elements := int64(smallTensor)
			if name == "safetensors" {
				elements = 300 << 10 // The kernel copies a range of this size.
			}
			var edited map[string]string
			// Round 0 has no fault, and shows what the files should become.
			for n, failed := 0, true; failed; n++ {
				dir := t.TempDir()
				options := j.setUp(t, dir, elements)
				original := filesIn(t, dir)
				var armed, met atomic.Bool
				options.disk = failing(disk.Disk{Simulated: true}, &armed, func(call int) bool { return call == n && !met.Swap(true) })
				v, err := Open(t.Context(), options)
				require.NoError(t, err)
				for _, e := range j.edits() {
					require.NoError(t, e.apply(v))
				}

				armed.Store(true)
				_, err = v.Pack(Request{}, noProgress)
				_ = v.Close() // It may meet the fault too.
				when := fmt.Sprintf("after call %d failed: %v", n, err)
				if n == 0 {
					edited = filesIn(t, dir)
					require.NotEqual(t, original, edited, when)
				}
				if err == nil {
					require.Equal(t, edited, filesIn(t, dir), when)
				} else {
					require.Contains(t, []map[string]string{original, edited}, filesIn(t, dir), when)
				}
				commit(t, disk.Disk{Simulated: true}, v.File(), packAll)
				require.Equal(t, edited, filesIn(t, dir), when)
				if failed = n == 0 || met.Load(); !failed {
					require.Greater(t, n, 20, "a pack makes more calls than that")
				}
			}
		})
	}
}
