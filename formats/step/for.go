package step

import (
	"fmt"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/runtime"
	"ztfs/formats/model"
)

var runtimes = []string{"llama.cpp", "transformers"}

var forStep = &Step{
	Flag: "for", View: ".for", Argument: "RUNTIME", Example: "llama.cpp", Choices: func() []string { return runtimes },
	Help: "spell the model as RUNTIME does: llama.cpp or transformers",
	parse: func(arguments []string) (function, error) {
		switch arguments[0] {
		case "llama.cpp":
			return forLlamaCpp, nil
		case "transformers":
			return forTransformers, nil
		}
		return nil, fmt.Errorf("ztfs knows no runtime %q; use %s", arguments[0], strings.Join(runtimes, " or "))
	},
}

func forLlamaCpp(c *model.Container, env Env) (*model.Container, error) {
	return runtime.ForLlamaCpp(plain(c, env), env.Notices)
}

func forTransformers(c *model.Container, env Env) (*model.Container, error) {
	return runtime.ForTransformers(plain(c, env), env.Notices)
}

// plain turns tensors of several parts, which neither runtime takes, into single arrays.
func plain(c *model.Container, env Env) *model.Container {
	return mapTensors(c, func(t *model.Tensor) *model.Tensor {
		if t = densify(t, env.Cache); t.Plain() {
			return t
		}
		return tensorAs(t, convert.Float32, env.Notices)
	})
}
