package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// widenPipe lets us decode while the reader works. With the usual 64 KiB, each waits for the other.
func widenPipe(file *os.File) {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 1<<20) // It fails for anything but a pipe.
}
