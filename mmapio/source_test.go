package mmapio

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCountSeesAWordOnceWhereverChunksEnd(t *testing.T) {
	for shift := range 5 {
		text := strings.Repeat(" ", shift) + strings.Repeat("word.", 200_000)
		count, err := Count(Bytes([]byte(text)), "word")
		require.NoError(t, err)
		assert.EqualValues(t, 200_000, count, shift)
	}
}
