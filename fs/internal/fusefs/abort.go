package fusefs

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"ztfs/internal/printable"
)

// unmountPatience is how long the kernel gets to finish an unmount after it has ended the connection.
const unmountPatience = 250 * time.Millisecond

// Aborted returns an error, after Done, if the connection was cut rather than
// unmounted, as by umount -f. Then a writer may have been stopped half way.
func (s *Server) Aborted() error { return s.aborted }

func (s *Server) checkAborted(w *writers) error {
	// A file that was closed but not released may be mapped, or have another descriptor.
	// If so it still holds the mount, even one that umount -l has taken out of the table.
	files, surely := w.unreleased()
	if surely || len(files) > 0 && s.connection.outlasts(unmountPatience) {
		return fmt.Errorf("the mount was cut off, as by `umount -f`, while these files were open for writing, "+
			"so they may be half written: %s", printable.Some(files))
	}
	if mount := s.entry(); mount != nil && mount.Stale() {
		return errors.New("the mount was cut off, as by `umount -f`, while it was in use")
	}
	return nil
}

// kernelEntry is a folder in /sys. Its inode tells it from that of a later mount with the same device number.
type kernelEntry struct {
	path string
	info os.FileInfo // nil where the system shows none
}

// findConnection prefers FUSE's own entry, which goes before the mount's cached pages are freed.
func findConnection(device string) kernelEntry {
	for _, path := range []string{"/sys/fs/fuse/connections/" + strings.TrimPrefix(device, "0:"), "/sys/class/bdi/" + device} {
		if info, err := os.Stat(path); err == nil && device != "" {
			return kernelEntry{path, info}
		}
	}
	return kernelEntry{}
}

func (e kernelEntry) outlasts(patience time.Duration) bool {
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		late := time.Now().After(deadline)
		now, _ := os.Stat(e.path)
		if there := os.SameFile(e.info, now); !there || late {
			return there
		}
	}
}
