package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestManualHasAGroupOnlyIfItIsACommandItself(t *testing.T) {
	var page strings.Builder
	describeCommands(&page, newRoot())
	for _, usage := range []string{"cache [flags]", "cache clear [flags]", "meta get SOURCE KEY [flags]"} {
		assert.Contains(t, page.String(), `.SS "ztfs `+usage+`"`)
	}
	assert.NotContains(t, page.String(), "ls|get")
}
