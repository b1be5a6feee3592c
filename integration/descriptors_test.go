package integration

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"ztfs/integration/internal/harness"
)

func TestModelMayHaveMoreShardsThanDescriptors(t *testing.T) {
	const shards = 2000
	s := harness.NewWithFUSE(t)
	index := map[string]string{}
	for i := range shards {
		name, file := fmt.Sprint("w", i), fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, shards)
		header := fmt.Sprintf(`{%q: {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}}`, name)
		s.Write("m/"+file, fmt.Appendf(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), "%s%04d", header, i))
		index[name] = file
	}
	text, err := json.Marshal(map[string]any{"weight_map": index})
	require.NoError(t, err)
	s.Write("m/model.safetensors.index.json", text)

	const limited = "ulimit -n 1024; "
	s.Run(limited + "ztfs convert m one.safetensors; ztfs mount -q --rw m mnt")
	s.Daemon("mnt")
	assert.Equal(t, "1999", s.Run("ztfs cat one.safetensors w1999.bin").Stdout)
	assert.Len(t, s.Run("cat mnt/*.bin").Stdout, 4*shards)
	s.Run("for i in 0 1999; do printf edit >mnt/w$i.bin; done; ztfs umount mnt")
	assert.Equal(t, strings.Repeat("edit", 2), s.Run(limited+"ztfs cat m w0.bin; ztfs cat m w1999.bin").Stdout)
}
