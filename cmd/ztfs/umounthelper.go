package main

import (
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
)

// umountHelper is the name by which umount(8) looks for us in /sbin.
const umountHelper = "umount.fuse.ztfs"

// umountHelperCommand takes `DIR [-nlfvr] [-t TYPE] [-N NAMESPACE]`. Like a plain
// umount it unmounts whatever is staged, but then it waits for the pack and reports.
func umountHelperCommand() *cobra.Command {
	command := newCommand(umountHelper+" DIR", "Unmount for umount(8), and wait for the pack", "", nil)
	command.DisableFlagParsing, command.SilenceErrors, command.SilenceUsage = true, true, true
	command.Args = cobra.MinimumNArgs(1)
	command.RunE = action(func(args []string) error {
		// A lazy or forced unmount is not meant to wait, and the rest is umount's own business.
		if slices.ContainsFunc(args, func(arg string) bool {
			return strings.HasPrefix(arg, "-") && !slices.Contains([]string{"-n", "-v", "-t"}, arg)
		}) {
			return syscall.Exec("/bin/umount", append([]string{"umount", "--internal-only"}, args...), os.Environ())
		}
		return unmount(args[0], daemon.Unmount{Unchecked: true})
	})
	return command
}
