package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ztfs/formats/step"
)

// addGroup adds commands that the help lists under one title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
		root.AddCommand(command)
	}
}

type flagGroup struct {
	title string
	names []string
}

// flagGroups come after a command's own flags.
var flagGroups = []flagGroup{
	{"Change the model, in this order:", stepFlags()},
	{"Choose the files to write:", []string{"format", "compress", "max-error", "max-shard-size", "partitions"}},
	{"Use memory and disk:", []string{"cache-size", "cache-dir", "disk-cache-size", "preload", "preload-size"}},
}

func stepFlags() (names []string) {
	for _, s := range step.All() {
		names = append(names, s.Flag)
	}
	return names
}

// groupFlagsByTask changes the help of root and of all its commands.
func groupFlagsByTask(root *cobra.Command) {
	cobra.AddTemplateFunc("byTask", usagesByTask)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), ".LocalFlags.FlagUsages", "byTask .LocalFlags", 1))
}

func usagesByTask(flags *pflag.FlagSet) string {
	var own []string
	flags.VisitAll(func(flag *pflag.Flag) {
		if !slices.ContainsFunc(flagGroups, func(g flagGroup) bool { return slices.Contains(g.names, flag.Name) }) {
			own = append(own, flag.Name)
		}
	})
	text := usages(flags, own)
	for _, group := range flagGroups {
		if lines := usages(flags, group.names); lines != "" {
			text += "\n" + group.title + "\n" + lines
		}
	}
	return text
}

// usages describes those of the named flags that exist, in the given order.
func usages(flags *pflag.FlagSet, names []string) string {
	var chosen pflag.FlagSet
	for _, name := range names {
		if flag := flags.Lookup(name); flag != nil {
			chosen.AddFlag(flag)
		}
	}
	return chosen.FlagUsages()
}
