package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manualCommand makes the man page from the commands' own help, so that the two cannot disagree.
func manualCommand(root *cobra.Command) *cobra.Command {
	command := newCommand("manual", "Print the man page", "", func([]string) error {
		var page strings.Builder
		fmt.Fprintf(&page, ".TH ZTFS 1 \"\" \"ztfs %s\"\n.SH NAME\nztfs \\- %s\n", root.Version, strings.ToLower(root.Short))
		fmt.Fprintf(&page, ".SH SYNOPSIS\n.B ztfs\nCOMMAND [flags]\n.SH DESCRIPTION\n%s\n.SH COMMANDS\n", roff(root.Long))
		describeCommands(&page, root)
		_, err := fmt.Fprint(results(), page.String(), manualEnd)
		return err
	})
	command.Hidden = true
	return command
}

func describeCommands(page *strings.Builder, parent *cobra.Command) {
	for _, command := range parent.Commands() {
		if !command.IsAvailableCommand() || command.Name() == "completion" {
			continue
		}
		// A mere group, such as meta, has no flags.
		if !command.HasSubCommands() || command.HasFlags() {
			describeCommand(page, command)
		}
		describeCommands(page, command)
	}
}

func describeCommand(page *strings.Builder, command *cobra.Command) {
	fmt.Fprintf(page, ".SS \"%s\"\n%s\n", roff(command.UseLine()), roff(cmp.Or(command.Long, command.Short+".")))
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		placeholder, usage := pflag.UnquoteUsage(flag)
		name := "--" + flag.Name
		if flag.Shorthand != "" {
			name = "-" + flag.Shorthand + ", " + name
		}
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR %s\n%s\n", roff(name), roff(placeholder), roff(usage))
	})
}

var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "\n\n", "\n.PP\n\\&", "\n", "\n\\&").Replace

const manualEnd = `.SH THE TREE
.TP
.B NAME.bin, NAME.json
A tensor (decoded, little\-endian, row\-major) and its description.
.TP
.B __metadata__.json, __files__/
The container's metadata, and the files that come with the model.
.TP
.B \&.staging/
The files that changed. A file put here replaces or adds the root's file of that name.
.TP
.B \&.as/T/, .dequant/, .only/GLOB/, .for/RUNTIME/, .dense/, .slice/SPEC/, .rank/R\-of\-N/, .npy/, .png/, .export/
Views: the tree again, as another dtype, dequantized, filtered, for a runtime, dense, sliced, split among ranks, as .npy
files, as heat maps, or as whole model files. They nest, and their parent does not list them.
.SH FSTAB
The type
.B ztfs
takes the flags of
.B ztfs mount
as options, such as
.BR ro ,
.B allow_other
and
.BR cache_size=1GiB .
The option
.B edit
stands for
.BR \-\-rw .
.SH EXIT STATUS
0 for success, 1 for a failure, 2 for a wrong call, 75 for a failure that may pass.
.B ztfs diff
and
.B ztfs run
have their own, as given above.
.SH FILES
.TP
.I FILE.staging/
Changes to FILE that are not packed yet.
.TP
.I /var/tmp/ztfs\-UID/
Sockets, the default log, and how packs ended.
.B ZTFS_STATE_DIR
takes the place of /var/tmp.
.TP
.I $XDG_CACHE_HOME/ztfs/
What has been fetched of remote sources.
.SH SEE ALSO
.BR fusermount3 (1),
.BR mount (8)
`
