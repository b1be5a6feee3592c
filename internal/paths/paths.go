// Package paths answers the questions about local paths that path/filepath gets
// wrong in the presence of symlinks, or leaves open.
package paths

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// StagingSuffix follows the name of a file in that of its staging folder.
const StagingSuffix = ".staging"

// Absolute returns an absolute path to what the kernel would open, with its symlinks
// kept as far as possible. [filepath.Abs] lets ".." cancel a symlink, even one in $PWD,
// and so names another file than every other program does.
func Absolute(path string) (string, error) {
	i := strings.LastIndex("/"+path+"/", "/../")
	if i < 0 {
		return filepath.Abs(path)
	}
	above, below := path[:i+len("..")], path[i+len(".."):]
	if !filepath.IsAbs(above) {
		wd, err := os.Getwd()
		if err != nil {
			return "", err
		}
		above = wd + "/" + above
	}
	above, err := filepath.EvalSymlinks(above)
	if err != nil {
		return "", err
	}
	return filepath.Join(above, below), nil
}

// Real resolves the symlinks in an absolute path whose last elements may not exist yet.
func Real(path string) string {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if dir := filepath.Dir(path); dir != path {
		return filepath.Join(Real(dir), filepath.Base(path))
	}
	return path
}

// Same reports whether two absolute paths lead to one place.
func Same(a, b string) bool { return Real(a) == Real(b) }

// Within reports whether path is dir or lies below it. It looks at the text alone.
func Within(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// Owner returns the id of the user who owns a file.
func Owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
