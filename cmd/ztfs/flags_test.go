package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/formats/model"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{
		"1GB": 1e9, "1GiB": 1 << 30, "1g": 1 << 30, "1Gi": 1 << 30, "1.5 mib": 3 << 19, "2048k": 2 << 20, "2000000": 2e6, "2000000B": 2e6,
		"": 0, "512": 0, "-1G": 0, "1,5GB": 0, "1GG": 0, "99999999T": 0,
	} {
		got, err := parseSize(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want == 0, err != nil, text)
	}
}

func TestParseCompression(t *testing.T) {
	for text, want := range map[string]model.Compression{
		"ZSTD": {Codec: "zstd"}, "gzip:9": {Codec: "gzip", Level: 9}, "none": {Codec: "none"},
		"gzip:10": {}, "zstd:": {}, "none:1": {}, "lz4": {},
	} {
		got, err := parseCompression(text)
		assert.Equal(t, want, got, text)
		assert.Equal(t, want.Codec == "", err != nil, text)
	}
}

func FuzzFlagValues(f *testing.F) {
	for _, seed := range []string{"1.5 GiB", "zstd:9", "ro,cache_size=1G,x-a"} {
		f.Add(seed)
	}
	root := newRoot()
	f.Fuzz(func(t *testing.T, text string) {
		if size, err := parseSize(text); err == nil {
			assert.GreaterOrEqual(t, size, int64(1<<20))
		}
		if c, err := parseCompression(text); err == nil {
			assert.LessOrEqual(t, uint(c.Level), uint(highestLevels[c.Codec]))
		}
		if args, err := translateMountHelper(root, "mount.ztfs", []string{"m", "dir", "-o", text}); err == nil {
			assert.Equal(t, []string{"--", "m", "dir"}, args[len(args)-3:], "no option may become a path")
		}
	})
}

func TestQuotesKeepACommaInAMountOption(t *testing.T) {
	args, err := translateMountHelper(newRoot(), "mount.ztfs", []string{"m", "dir", "-o", `include="blk.[0,1].*",ro`})
	assert.NoError(t, err)
	assert.Equal(t, []string{"mount", "--quiet", "--include=blk.[0,1].*", "--ro", "--", "m", "dir"}, args)
}
