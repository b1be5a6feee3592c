package main

import (
	"cmp"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"ztfs/cmd/internal/daemon"
	"ztfs/fs"
	"ztfs/internal/printable"
)

type mountFlags struct {
	daemon.Config
	foreground, readOnly, readWrite, create, resume, quiet bool
}

func mountCommand() *cobra.Command {
	m := &mountFlags{Config: daemon.Config{Options: *newOptions()}}
	command := newCommand("mount SOURCE DIR", "Mount a model as a directory",
		`Mount SOURCE on DIR, which is made if it is missing, and return when it is ready.

By default only DIR/.staging/ takes writes. Writes never touch the container: they
are kept in FILE.staging/ beside it, and packed on unmount. With a step, such
as --dequant or --include, DIR shows its result and is read-only without --output.`,
		func(args []string) error { return m.run(args[0], args[1]) })
	flags := command.Flags()
	flags.SortFlags = false
	flags.BoolVarP(&m.foreground, "foreground", "f", false, "stay in the foreground; Ctrl-C unmounts and packs")
	flags.BoolVar(&m.readOnly, "ro", false, "take no writes")
	flags.BoolVar(&m.readWrite, "rw", false, "take writes in the root too: edit in place, rm, mv")
	flags.BoolVar(&m.create, "create", false, "SOURCE is new and starts empty; implies --rw")
	addPathFlag(command, &m.Output, "output", "DEST", "pack to DEST, edited or not, and leave SOURCE alone; implies --rw")
	flags.BoolVar(&m.resume, "resume", false, "take up changes that were left behind")
	addInPlaceFlag(command, func(on bool) { m.Settings.Patch = on })
	addWriteFlags(command, &m.Options)
	addStepFlags(command, &m.Options)
	addLibraryFlag(command, &m.Options)
	addCacheFlags(command, &m.Options)
	flags.BoolVar(&m.Preload, "preload", false, "decode a file when it is first opened, into memory that the kernel serves by itself")
	flags.Var(parsed{"SIZE", func(text string) (err error) {
		m.PreloadSize, err = parseSizeFrom(1, text)
		return err
	}}, "preload-size", "memory for preloaded files (default half the machine's); implies --preload")
	flags.BoolVar(&m.NoPassthrough, "no-passthrough", false, "check the source for changes at every read, not only at every open")
	flags.BoolVar(&m.AllowOther, "allow-other", false, "let other users read the mount")
	flags.BoolVar(&m.NoExec, "noexec", false, "let no file of the mount be run")
	flags.BoolVar(&m.Sync, "sync", false, "make each write durable before it returns")
	addPathFlag(command, &m.LogFile, "log", "FILE", "append errors and the pack's report to FILE")
	flags.BoolVarP(&m.quiet, "quiet", "q", false, "print no hint")
	for _, writing := range []string{"rw", "create", "output", "resume"} {
		command.MarkFlagsMutuallyExclusive("ro", writing)
	}
	command.MarkFlagsMutuallyExclusive("create", "output")
	return command
}

func (m *mountFlags) run(source, dir string) error {
	if err := m.complete(source, dir); err != nil {
		return err
	}
	if err := fs.CheckFree(m.MountPoint); err != nil {
		return err
	}
	if !m.foreground && !daemon.IsChild() {
		return interruptibly(daemon.Spawn)
	}
	bar := progress{label: "packing"}
	m.Ready, m.Progress = func(v *fs.Editor) { m.printHint(v, dir) }, bar.update
	report, err := daemon.Run(m.Config)
	bar.clear()
	return printReport(messages.Writer(), report, err)
}

// complete turns the flags into the daemon's configuration.
func (m *mountFlags) complete(source, dir string) (err error) {
	m.Source, m.Access, m.Leftovers = source, fs.Staged, fs.Refuse
	if m.create {
		m.Source, m.Output = "", source
	}
	dest := m.Output
	switch {
	case m.readOnly:
		m.Access, m.Leftovers = fs.ReadOnly, fs.Mention
	case m.readWrite || dest != "":
		m.Access = fs.ReadWrite
	}
	switch {
	case m.Settings.Patch && (dest != "" || m.readOnly || len(m.Steps) > 0 || m.Settings.DType != ""):
		err = usagef("--in-place patches SOURCE itself, so it goes with none of --ro, --create, --output and steps")
	case m.resume:
		m.Leftovers = fs.Resume
	case dest != "":
		err = checkWriteFlags(dest, m.Settings)
	case m.Settings != fs.Settings{DType: m.Settings.DType, Force: m.Settings.Force, Patch: m.Settings.Patch}:
		err = usagef("--format, --compress, --max-error, --max-shard-size and --partitions are for a new container; add --output or --create")
	case m.Settings.DType != "": // With no pack to convert, the root does.
		m.Steps["dtype"], m.Settings.DType = m.Settings.DType.Arguments(), ""
	}
	switch {
	case err != nil || len(m.Steps) == 0, m.resume && allSigned(m.Steps):
	case m.create || m.resume:
		err = usagef("steps apply to a SOURCE as it is opened, so they go with neither --create nor --resume")
	case dest == "" && m.readWrite:
		err = usagef("the result of steps cannot be packed over SOURCE; add --output")
	case dest == "":
		m.Access, m.Leftovers = fs.ReadOnly, fs.Mention
	}
	if err != nil {
		return err
	}
	m.MountPoint, err = fs.MountPoint(dir)
	return err
}

func (m *mountFlags) printHint(v *fs.Editor, dir string) {
	if v.Refusal != nil {
		messages.Printf("mounted read-only: %v", v.Refusal)
	}
	if m.quiet {
		return
	}
	if v.Library != nil {
		messages.Printf("mounted a library on %s", dir)
		fmt.Fprintf(messages.Writer(), "  each model is a folder with the usual views\n"+
			"  read-only: to edit a model, mount that one\n  `ztfs umount %s` unmounts\n", printable.Argument(dir))
		return
	}
	writing := map[fs.Access]string{
		fs.ReadOnly:  `read-only: numpy.memmap needs mode="r"`,
		fs.Staged:    `to edit, copy files into .staging/ or mount with --rw; without that, numpy.memmap needs mode="r"`,
		fs.ReadWrite: "edit the files in place; .staging/ lists those that changed",
	}[v.Access()]
	ending := "unmounts"
	if v.Access() != fs.ReadOnly {
		ending = "packs any changes into " + filepath.Base(cmp.Or(v.Dest, v.Source()))
	}
	messages.Printf("mounted %d tensors on %s", len(v.Container().Tensors), dir)
	fmt.Fprintf(messages.Writer(), "  views, not listed: %s\n  %s\n  `ztfs umount %s` %s\n",
		viewExamples(), writing, printable.Argument(dir), ending)
}
