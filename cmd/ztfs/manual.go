package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manualCommand makes the man pages from the commands' own help, so that the two cannot disagree.
func manualCommand(root *cobra.Command) *cobra.Command {
	command := newCommand("manual DIR", "Write the man pages", "", func(args []string) error {
		root.Long += "\n\n" + manualEnd + viewExamples()
		escapeHelp(root)
		root.DisableAutoGenTag = true
		return doc.GenManTree(root, &doc.GenManHeader{Source: "ztfs " + root.Version}, args[0])
	})
	command.Hidden = true
	return command
}

// escapeHelp keeps plain text from being read as Markdown.
func escapeHelp(command *cobra.Command) {
	command.Long = strings.NewReplacer(`\`, `\\`, "*", `\*`, "_", `\_`, "[", `\[`, "<", `\<`).Replace(command.Long)
	for _, child := range command.Commands() {
		escapeHelp(child)
	}
}

const manualEnd = `# EXIT STATUS
0 for success, 1 for a failure, 2 for a wrong call, 75 for a failure that may pass. diff and run have their own.

# FILES
FILE.staging/ has changes to FILE that are not packed yet. /var/tmp/ztfs-UID/ has sockets, the default log, and how
packs ended; ZTFS_STATE_DIR replaces /var/tmp. $XDG_CACHE_HOME/ztfs/ has what was fetched of remote sources.

# FSTAB
The type ztfs takes the flags of ztfs mount as options, such as ro, allow_other and cache_size=1GiB.
The option edit stands for --rw.

# THE TREE
NAME.bin is a tensor (decoded, little-endian, row-major), and NAME.json describes it. __metadata__.json is the
container's metadata, and __files__/ has the files that come with the model. A file put in .staging/ replaces or adds
the root's file of that name.

Views show the tree again in another form. They nest, and are not listed: `
