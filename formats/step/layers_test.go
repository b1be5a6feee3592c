package step

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLayerRanges(t *testing.T) {
	for spec, want := range map[string][]int{"0:2": {0, 1}, "2:,:1": {2, 3, 0}, "3, 3": {3, 3}, ":": {0, 1, 2, 3}} {
		ranges, err := parseLayers(spec)
		require.NoError(t, err)
		got, err := ranges.of(4)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, spec := range []string{"", "1,", "2:2", "3:1", "-1", "0-3", "0:4:2", "99999999999"} {
		assert.ErrorContains(t, layersStep.Check(spec), "names no layers", spec)
	}
	_, err := layerRanges{{2, 5}}.of(4)
	assert.EqualError(t, err, "the model has no layer 4; its layers are 0:4")
}
