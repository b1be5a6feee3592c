package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"ztfs/internal/paths"
)

// stateVariable overrides where the state folders are made.
const stateVariable = "ZTFS_STATE_DIR"

// rotateAt bounds a log in the state folder; one older generation is kept.
const rotateAt = 1 << 20

// stateCandidates lists where a user's sockets, log and history may be. They
// depend on the user alone, so that a command finds a daemon that cron or sudo started.
func stateCandidates(uid int) (dirs []string) {
	parents := []string{"/var/tmp", "/tmp", os.TempDir()}
	if parent := os.Getenv(stateVariable); parent != "" {
		parents = []string{parent}
	}
	for _, parent := range parents {
		dir, _ := paths.Absolute(fmt.Sprintf("%s/ztfs-%d", parent, uid))
		dirs = append(dirs, dir)
	}
	return slices.Compact(dirs)
}

// isPrivate guards against a folder that someone else made under our name.
func isPrivate(dir string, uid int) bool {
	info, err := os.Lstat(dir)
	return err == nil && info.IsDir() && info.Mode().Perm()&0o077 == 0 && paths.Owner(info) == uid
}

// stateDirs returns the user's state folders that exist.
func stateDirs(uid int) []string {
	return slices.DeleteFunc(stateCandidates(uid), func(dir string) bool { return !isPrivate(dir, uid) })
}

// ownStateDir returns our state folder, making it if need be.
func ownStateDir() (string, error) {
	candidates := stateCandidates(os.Geteuid())
	for _, dir := range candidates {
		if err := os.Mkdir(dir, 0o700); (err == nil || errors.Is(err, fs.ErrExist)) && isPrivate(dir, os.Geteuid()) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("cannot make the private folder %s; set %s to a folder that you can write", candidates[0], stateVariable)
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
