package daemon

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"ztfs/internal/paths"
)

// stateVariable overrides where the state folders are made.
const stateVariable = "ZTFS_STATE_DIR"

// rotateAt bounds a log in the state folder; one older generation is kept.
const rotateAt = 1 << 20

// stateDir returns the folder of a user's sockets, log and history. It depends on the user alone, so that a
// command finds a daemon that cron or sudo started. It is not private if it is missing, or someone else made it.
func stateDir(uid int) (dir string, private bool) {
	dir, _ = paths.Absolute(fmt.Sprintf("%s/ztfs-%d", cmp.Or(os.Getenv(stateVariable), "/var/tmp"), uid))
	info, err := os.Lstat(dir)
	return dir, err == nil && info.IsDir() && info.Mode().Perm()&0o077 == 0 && paths.Owner(info) == uid
}

// ownStateDir returns our state folder, making it if need be.
func ownStateDir() (string, error) {
	dir, _ := stateDir(os.Geteuid())
	_ = os.Mkdir(dir, 0o700) // It may be there already.
	if _, private := stateDir(os.Geteuid()); !private {
		return "", fmt.Errorf("cannot make the private folder %s; set %s to a folder that you can write",
			dir, stateVariable)
	}
	return dir, nil
}

// openStateLog opens a file in the state folder for appending.
func openStateLog(name string) (*os.File, error) {
	dir, err := ownStateDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, name)
	if info, err := os.Stat(path); err == nil && info.Size() > rotateAt {
		_ = os.Rename(path, path+".old") // Otherwise it only grows on.
	}
	return openLog(path)
}

// openLog takes neither a link nor another user's file, except in /dev: in a
// shared folder, anyone could have put one there.
func openLog(path string) (*os.File, error) {
	const flags = os.O_WRONLY | os.O_CREATE | os.O_APPEND
	if filepath.Dir(path) == "/dev" {
		return os.OpenFile(path, flags, 0o600)
	}
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return nil, fmt.Errorf("the log %s is a symbolic link; name the file itself", path)
	}
	file, err := os.OpenFile(path, flags|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || paths.Owner(info) != os.Geteuid() {
		file.Close()
		return nil, fmt.Errorf("the log %s belongs to another user; name a file of your own", path)
	}
	return file, nil
}
