package main

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// ignoredMountOptions are for mount(8) itself, or ask for what ztfs does or refuses anyway.
var ignoredMountOptions = []string{
	"", "defaults", "auto", "noauto", "nofail", "_netdev", "user", "users", "nouser", "owner", "group",
	"dev", "nodev", "suid", "nosuid", "exec", "async", "dirsync", "default_permissions",
	"atime", "noatime", "diratime", "nodiratime", "relatime", "norelatime", "strictatime", "nostrictatime", "lazytime", "nolazytime",
	"iversion", "noiversion", "mand", "nomand", "silent", "loud", "symfollow", "nosymfollow", "nousers", "noowner", "nogroup",
	"comment", "subtype", "nonempty",
	// mount(8) passes rw unless told ro, so it cannot stand for --rw: "edit" does.
	"rw",
}

// mountOption matches one option of a list. As in mount(8), double quotes keep a comma within it.
var mountOption = regexp.MustCompile(`(?:"[^"]*"|[^,])+`)

// translateMountHelper turns the ways in which mount(8) calls us into `ztfs mount`:
// `mount.ztfs SOURCE DIR [-sfnv] [-o OPTIONS]` for the type ztfs, and
// `ztfs SOURCE DIR -o OPTIONS` for fuse.ztfs. Other arguments are returned as they are.
func translateMountHelper(root *cobra.Command, program string, args []string) ([]string, error) {
	_, _, notCommand := root.Find(args[:min(len(args), 1)])
	if filepath.Base(program) != "mount.ztfs" && (notCommand == nil || len(args) != 4 || args[2] != "-o") {
		return args, nil
	}
	var paths, options []string
	var switches string
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case arg == "-o" && i+1 < len(args):
			i++
			options = append(options, mountOption.FindAllString(args[i], -1)...)
		case arg == "-t":
			i++
		case strings.HasPrefix(arg, "-") && strings.Trim(arg[1:], "sfnv") == "":
			switches += arg
		case strings.HasPrefix(arg, "-"):
			return nil, usagef("unknown option %q; the helper takes SOURCE DIR [-sfnv] [-o OPTIONS]", arg)
		default:
			paths = append(paths, arg)
		}
	}
	mount, _, _ := root.Find([]string{"mount"})
	translated := []string{"mount", "--quiet"}
	for _, option := range options {
		name, value, hasValue := strings.Cut(option, "=")
		if len(value) >= 2 && value[0] == '"' && value[len(value)-1] == '"' {
			value = value[1 : len(value)-1]
		}
		flag := strings.ReplaceAll(name, "_", "-")
		switch {
		case slices.Contains(ignoredMountOptions, name), strings.HasPrefix(strings.ToLower(name), "x-"):
		case name == "remount":
			return nil, usagef("a ztfs mount cannot be remounted; unmount it and mount it again")
		case name == "edit":
			translated = append(translated, "--rw")
		case mount.Flags().Lookup(flag) != nil && hasValue:
			translated = append(translated, "--"+flag+"="+value)
		case mount.Flags().Lookup(flag) != nil:
			translated = append(translated, "--"+flag)
		case !strings.Contains(switches, "s"):
			return nil, usagef("unknown mount option %q; use ro, edit, or a flag of `ztfs mount` such as allow_other or cache_size=1GiB", option)
		}
	}
	if strings.Contains(switches, "f") { // A dry run, not the foreground.
		return nil, exitError{}
	}
	return append(append(translated, "--"), paths...), nil
}
