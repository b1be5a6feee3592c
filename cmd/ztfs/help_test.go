package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestHelpGroupsCommandsAndFlagsByTask(t *testing.T) {
	root := newRoot()
	assert.Regexp(t, `(?s)Look at a model:.* diff .*Mount a model:.* umount `, root.UsageString())
	convert, _, err := root.Find([]string{"convert"})
	require.NoError(t, err)
	assert.Regexp(t, `(?s)Flags:.*--force .*in this order:.*--dequant .*--lora .*--dtype .*to write:.*--format `,
		convert.UsageString())
}
