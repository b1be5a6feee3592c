package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

// checkPinned fails unless the file at path holds lines. With ZTFS_PIN set, it writes them there.
func checkPinned(t *testing.T, path string, lines []string) {
	listing := strings.Join(lines, "\n") + "\n"
	if os.Getenv("ZTFS_PIN") != "" {
		require.NoError(t, os.WriteFile(path, []byte(listing), 0o666))
	}
	want, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, string(want), listing, "a released line of %s must stay; after adding one, run `make pin`", path)
}

func TestCommandsAndFlagsArePinned(t *testing.T) {
	root := newRoot()
	root.InitDefaultVersionFlag()
	root.InitDefaultCompletionCmd()
	checkPinned(t, "testdata/commands.txt", describe(root))
}

func describe(command *cobra.Command) []string {
	path := command.CommandPath()
	lines := []string{path + strings.TrimPrefix(command.Use, command.Name())}
	for _, alias := range command.Aliases {
		lines = append(lines, path+" alias "+alias)
	}
	command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		line := fmt.Sprintf("%s --%s %s", path, flag.Name, flag.Value.Type())
		if flag.Shorthand != "" {
			line += " -" + flag.Shorthand
		}
		lines = append(lines, line)
	})
	for _, child := range command.Commands() {
		lines = append(lines, describe(child)...)
	}
	return lines
}

func TestExportsOfTheRootPackageArePinned(t *testing.T) {
	t.Setenv("CGO_ENABLED", "0") // With -trimpath, this shares the packages that make has compiled.
	archive, err := exec.CommandContext(t.Context(), "go", "list", "-trimpath", "-export", "-f", "{{.Export}}", "ztfs").Output()
	require.NoError(t, err)
	open := func(string) (io.ReadCloser, error) { return os.Open(strings.TrimSpace(string(archive))) }
	root, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import("ztfs")
	require.NoError(t, err)
	checkPinned(t, "testdata/exports.txt", exportsOf(root))
}

func exportsOf(pkg *types.Package) (lines []string) {
	qualify := func(other *types.Package) string {
		if other == pkg {
			return ""
		}
		return other.Name()
	}
	for _, name := range slices.DeleteFunc(pkg.Scope().Names(), func(name string) bool { return !token.IsExported(name) }) {
		switch object := pkg.Scope().Lookup(name).(type) {
		case *types.TypeName:
			lines = append(lines, membersOf(object, qualify)...)
		case *types.Const:
			lines = append(lines, types.ObjectString(object, qualify)+" = "+object.Val().String())
		default:
			lines = append(lines, types.ObjectString(object, qualify))
		}
	}
	return lines
}

// membersOf describes a type with its exported fields and methods, which an alias exports too.
func membersOf(object *types.TypeName, qualify types.Qualifier) []string {
	name, underlying := object.Name(), object.Type().Underlying()
	lines := []string{fmt.Sprintf("type %s %s", name, types.TypeString(underlying, qualify))}
	if fields, ok := underlying.(*types.Struct); ok {
		lines[0] = fmt.Sprintf("type %s struct", name)
		for field := range fields.Fields() {
			if field.Exported() {
				lines = append(lines, fmt.Sprintf("field %s.%s %s", name, field.Name(), types.TypeString(field.Type(), qualify)))
			}
		}
	}
	for method := range types.NewMethodSet(types.NewPointer(object.Type())).Methods() {
		if method.Obj().Exported() {
			lines = append(lines, fmt.Sprintf("method %s.%s%s", name, method.Obj().Name(), strings.TrimPrefix(types.TypeString(method.Type(), qualify), "func")))
		}
	}
	return lines
}
