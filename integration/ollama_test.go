package integration

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"ztfs/integration/internal/harness"
)

func TestOllamasStoreIsOnlyRead(t *testing.T) {
	s := harness.NewWithFUSE(t)
	s.WriteModel("m.gguf", harness.Sample())
	layer := func(kind string, data []byte) string {
		digest := sha256.Sum256(data)
		s.Write(fmt.Sprintf("store/blobs/sha256-%x", digest), data)
		return fmt.Sprintf(`{"mediaType": "application/vnd.ollama.image.%s", "digest": "sha256:%x"}`, kind, digest)
	}
	s.Write("store/manifests/example.com/me/tiny/latest", fmt.Appendf(nil, `{"layers": [%s, %s, %s]}`,
		layer("model", s.Read("m.gguf")), layer("template", []byte("{{ .Prompt }}")), layer("projector", []byte("x"))))
	s.Write("store/manifests/example.com/me/tiny/bad", []byte(`{"layers": [{"digest": "sha256:../../m.gguf"}]}`))
	before := s.Tree("store")

	const env, name = "export OLLAMA_MODELS=$PWD/store; ", "ollama:example.com/me/Tiny"
	result := s.Run(env + "ztfs cat " + name + " __files__/template")
	assert.Equal(t, "{{ .Prompt }}", result.Stdout)
	assert.Contains(t, result.Stderr, "left out projector")
	s.Run(env + "ztfs convert " + name + " copy.gguf; cmp copy.gguf m.gguf")
	s.Fails(1, env+"ztfs meta set "+name+" general.name x", "only reads Ollama's store")
	s.Fails(1, env+"ztfs ls "+name+":bad", "names no blob")
	s.Fails(1, env+"ztfs ls ollama:absent", "`ollama list`")
	s.Fails(1, env+"ztfs ls ollama:../tiny", "no name that Ollama takes")
	s.Run(env + "ztfs mount --rw " + name + " mnt; ! touch mnt/x; ztfs umount mnt")
	assert.Equal(t, before, s.Tree("store"))
}
