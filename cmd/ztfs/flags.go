package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ztfs/formats/model"
	"ztfs/formats/step"
	"ztfs/fs"
	"ztfs/internal/paths"
	"ztfs/internal/printable"
	"ztfs/mmapio"
)

// parsed is a flag whose text a function takes apart.
type parsed struct {
	placeholder string
	parse       func(text string) error
}

func (p parsed) String() string        { return "" }
func (p parsed) Type() string          { return p.placeholder }
func (p parsed) Set(text string) error { return p.parse(text) }

// toggle is a flag without a value.
type toggle func(on bool)

func (toggle) String() string { return "false" }
func (toggle) Type() string   { return "bool" }

func (t toggle) Set(text string) error {
	on, err := strconv.ParseBool(text)
	t(on)
	return err
}

func addPathFlag(command *cobra.Command, path *string, name, placeholder, usage string) {
	command.Flags().Var(parsed{placeholder, func(text string) (err error) {
		if text == "" {
			return errors.New("it is empty")
		}
		if mmapio.IsRemote(text) {
			return errors.New("it must be a local path")
		}
		*path, err = paths.Absolute(text)
		if strings.HasSuffix(text, "/") {
			*path += "/" // It asks for a folder.
		}
		return err
	}}, name, usage)
}

// addSourceFlags adds the flags of whatever reads a SOURCE.
func addSourceFlags(command *cobra.Command, o *fs.Options) {
	addStepFlags(command, o)
	addCacheFlags(command, o)
}

func addCacheFlags(command *cobra.Command, o *fs.Options) {
	if command.Flags().Lookup("allow") == nil { // Reading can meet a loss too, such as a missing tensor.
		addAllowFlag(command, &o.Allowed)
	}
	command.Flags().Var(parsed{"SIZE", func(text string) (err error) {
		o.CacheSize, err = parseSize(text)
		return err
	}}, "cache-size", "memory for decoded and fetched data, such as 512MiB or 2GB")
	command.Flags().Var(parsed{"DIR", func(text string) (err error) {
		if info, err := os.Stat(text); err != nil || !info.IsDir() {
			return errors.New("it is not a folder; make it first")
		}
		o.CacheDir, err = paths.Absolute(text)
		return err
	}}, "cache-dir", "where fetched data is kept (default $XDG_CACHE_HOME/ztfs), and decoded streams spill")
	command.Flags().Var(parsed{"SIZE", func(text string) (err error) {
		if zeroSize.MatchString(text) {
			o.DiskCacheSize = -1
		} else {
			o.DiskCacheSize, err = parseSize(text)
		}
		return err
	}}, "disk-cache-size", "disk for what is fetched of remote sources (default 20GiB); 0 keeps none")
}

// addWriteFlags adds the flags of whatever writes a new container.
func addWriteFlags(command *cobra.Command, o *fs.Options) {
	flags, s := command.Flags(), &o.Settings
	flags.Var(parsed{"FORMAT", func(text string) error {
		s.Format = text
		return nil
	}}, "format", "safetensors, gguf, zt, zt1, tsar, hpt or mtx (default: by the extension)")
	retype := step.ByFlag("dtype")
	flags.Var(parsed{retype.Argument, func(text string) (err error) {
		s.DType, err = s.DType.With(text)
		return err
	}}, retype.Flag, retype.Help)
	flags.Var(parsed{"CODEC[:LEVEL]", func(text string) (err error) {
		s.Compression, err = parseCompression(text)
		return err
	}}, "compress", "zstd, gzip, deflate or zlib, as the format allows, or none")
	flags.Var(parsed{"E", func(text string) (err error) {
		s.MaxError, err = strconv.ParseFloat(strings.TrimSpace(text), 64)
		if err != nil || !(s.MaxError >= 0) || math.IsInf(s.MaxError, 0) {
			return errors.New("it must be a number from 0 up, such as 1e-4 or 0.0001")
		}
		return nil
	}}, "max-error", "the absolute error allowed in a tsar (default 0, bit-exact)")
	flags.Var(parsed{"SIZE", func(text string) (err error) {
		s.MaxShardSize, err = parseSizeFrom(1, text)
		return err
	}}, "max-shard-size", "write safetensors shards or GGUF splits of at most SIZE, such as 5GB")
	flags.Var(parsed{"N", func(text string) (err error) {
		s.Partitions, err = strconv.Atoi(strings.TrimSpace(text))
		if err != nil || s.Partitions < 1 {
			return errors.New("it must be a whole number from 1 up")
		}
		return nil
	}}, "partitions", "write a sparse matrix as a torch-sla folder for N ranks")
	addForceFlag(command, &s.Force)
	addAllowFlag(command, &o.Allowed)
}

func addForceFlag(command *cobra.Command, force *bool) {
	command.Flags().BoolVar(force, "force", false, "replace what is at DEST, or finish replacing it")
}

func addAllowFlag(command *cobra.Command, allowed *model.Allowed) {
	names := model.Allowed(model.AllLosses()).String()
	command.Flags().Var(parsed{"NAME[,NAME]", func(text string) error {
		losses, err := model.ParseAllowed(text)
		*allowed = allowed.With(losses...)
		return err
	}}, "allow", "accept a loss: "+strings.ReplaceAll(names, ",", ", "))
	complete := cobra.FixedCompletions(strings.Split(names, ","), cobra.ShellCompDirectiveNoFileComp)
	_ = command.RegisterFlagCompletionFunc("allow", complete) // The flag exists.
}

// addInPlaceFlag calls set only if the flag is given, since --in-place=false overrides what a mount was told.
func addInPlaceFlag(command *cobra.Command, set func(on bool)) {
	const usage = "patch a safetensors or GGUF file instead of rewriting it"
	command.Flags().VarPF(toggle(set), "in-place", "", usage).NoOptDefVal = "true"
}

// addRequestFlags adds the flags of a command that packs over the source.
func addRequestFlags(command *cobra.Command, request *fs.Request) {
	addForceFlag(command, &request.Force)
	addAllowFlag(command, &request.Allowed)
	addInPlaceFlag(command, func(on bool) { request.Patch = &on })
}

// checkWriteFlags finds the wrong calls among the flags for writing dest.
func checkWriteFlags(dest string, s fs.Settings) error {
	if err := fs.CheckSettings(dest, s); err != nil {
		return usageError{err}
	}
	return nil
}

var zeroSize = regexp.MustCompile(`(?i)^\s*0+\s*[kmgt]?i?b?\s*$`)

var sizePattern = regexp.MustCompile(`^(\d+\.?\d*)\s*(?:([kmgt])(i?b?)|b?)$`)

// parseSize reads the size of a cache.
func parseSize(text string) (int64, error) { return parseSizeFrom(1<<20, text) }

// parseSizeFrom takes kB, MB and GB as powers of 1000, and K, Ki and KiB and so on as powers of 1024.
func parseSizeFrom(least int64, text string) (int64, error) {
	match := sizePattern.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if match == nil {
		return 0, errors.New("write a size such as 512MiB, 1.5GB or 1048576")
	}
	size, _ := strconv.ParseFloat(match[1], 64)
	if match[2] != "" {
		base := 1024.0
		if match[3] == "b" {
			base = 1000
		}
		size *= math.Pow(base, float64(1+strings.Index("kmgt", match[2])))
	}
	if size < float64(least) || size > 1<<50 {
		return 0, fmt.Errorf("it must lie between %s and 1024 TiB; a number without a unit counts bytes",
			printable.Size(least))
	}
	return int64(size), nil
}

// highestLevels bounds each codec's level.
var highestLevels = map[string]int{"zstd": 22, "gzip": 9, "deflate": 9, "zlib": 9, model.NoCodec: 0}

func parseCompression(text string) (model.Compression, error) {
	codec, level, hasLevel := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	highest, known := highestLevels[codec]
	if !known || hasLevel && highest == 0 {
		return model.Compression{}, errors.New("write zstd, gzip, deflate or zlib, " +
			"perhaps with a level as in zstd:9, or none")
	}
	n, err := strconv.Atoi(level)
	if hasLevel && (err != nil || n < 1 || n > highest) {
		return model.Compression{}, fmt.Errorf("the level of %s goes from 1 to %d", codec, highest)
	}
	return model.Compression{Codec: codec, Level: n}, nil
}

func addJSONFlag(command *cobra.Command, asJSON *bool) {
	command.Flags().BoolVar(asJSON, "json", false, "print JSON")
}
