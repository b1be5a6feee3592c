package formats

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/locate"
	"ztfs/formats/internal/quant"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla/partitioned"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// ForFolder returns the format of a new folder, unless the user names one.
func ForFolder(partitions int) *model.Format {
	if partitions > 0 {
		return partitioned.Writer
	}
	return safetensors.Format
}

// WeightsName returns the name under which the loader of c's folder looks for its weights.
func WeightsName(c *model.Model, format *model.Format) string {
	stem := "model"
	if format == safetensors.Format {
		config, _ := c.Config() // Whoever copies the file reports that.
		switch {
		case isAdapter(c):
			stem = "adapter_model"
		case c.File(model.ConfigFile) != nil && config.Get("_diffusers_version") != nil:
			stem = "diffusion_pytorch_model"
		case c.File("open_clip_config.json") != nil && c.File(model.ConfigFile) == nil:
			stem = "open_clip_model"
		}
	}
	if len(format.Extensions) == 0 {
		return stem + "." + format.Name
	}
	return stem + format.Extensions[0]
}

// isAdapter tells an adapter from a whole model that has an adapter's files with it.
func isAdapter(m *model.Model) bool {
	if m.File(locate.AdapterConfig) == nil || m.File("adapter_model.safetensors") != nil {
		return false
	}
	return m.File(model.ConfigFile) == nil || slices.ContainsFunc(m.Tensors, func(t *model.Tensor) bool {
		return strings.HasPrefix(t.Name, "base_model.") || strings.Contains(t.Name, "lora_") ||
			t.Name == "prompt_embeddings"
	})
}

// IsTrainerState reports whether a file of a folder is only for resuming the training of the weights as they are.
func IsTrainerState(name string) bool { return locate.IsTrainerState(name) }

// WholeName returns the name that a shard, a part or an index would have if the model were one file.
func WholeName(name string) string { return locate.WholeName(name) }

// FolderFiles returns the files that lie beside the weights of c in its folder. transformers takes the
// dtype of the weights, and perhaps the name of their file, from the config, so those are made true.
// If the config cannot be read, the files come with the error.
func FolderFiles(m *model.Model) ([]model.File, error) {
	data := m.File(model.ConfigFile)
	if data == nil {
		return m.Files, nil
	}
	edited, err := withTrueConfig(m)
	switch {
	case errors.Is(err, model.ErrNoSettings): // A config that no loader reads needs no correction.
		return m.Files, nil
	case err != nil:
		return m.WithFile(model.ConfigFile, mmapio.Broken(data.Size(), err)).Files, err
	}
	return edited.Files, nil
}

func withTrueConfig(m *model.Model) (*model.Model, error) {
	config, err := m.Config()
	if err != nil {
		return nil, err
	}
	var edits []model.Setting
	if config.Text(locate.WeightsKey) != "" {
		edits = append(edits, model.Setting{Path: []string{locate.WeightsKey}})
	}
	named := cmp.Or(config.Text(dtypeKeys...), config.Object("text_config").Text(dtypeKeys...))
	q := quant.Detect(m)
	actual := string(mainFloatType(m, q))
	if named != "" && actual != "" && named != actual && (q.Method == "" || m.SchemeChosen) {
		for _, path := range dtypePaths(config, named) {
			edits = append(edits, model.Setting{Path: path, Value: actual})
		}
	}
	return m.WithSettings(model.ConfigFile, edits...)
}

var dtypeKeys = []string{"dtype", "torch_dtype"}

// dtypePaths finds where a config, or that of one of its parts such as text_config, names the given dtype.
func dtypePaths(config model.Metadata, dtype string) (paths [][]string) {
	for _, entry := range config {
		if slices.Contains(dtypeKeys, entry.Key) && config.Text(entry.Key) == dtype {
			paths = append(paths, []string{entry.Key})
		}
		part, _ := entry.Value.(model.Metadata)
		if part.Text("model_type") != "" || strings.HasSuffix(entry.Key, "_config") {
			for _, inner := range dtypePaths(part, dtype) {
				paths = append(paths, append([]string{entry.Key}, inner...))
			}
		}
	}
	return paths
}

// mainFloatType returns the type of most of the weights that have no scales, if a model can be loaded in it.
func mainFloatType(c *model.Model, q quant.Quantization) convert.DType {
	counts := map[convert.DType]int64{"": 0}
	for _, t := range c.Tensors {
		if q.Codes[t] != "" || q.Helpers[t] != nil {
			continue
		}
		if kind := t.DType().Kind(); kind == convert.KindFloat || kind == convert.KindQuantized {
			counts[t.DType()] += t.Elements()
		}
	}
	most := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b convert.DType) int { return cmp.Compare(counts[a], counts[b]) })
	if !slices.Contains([]convert.DType{convert.Float64, convert.Float32, convert.Float16, convert.BFloat16}, most) {
		return ""
	}
	return most
}

// LayOutFolder returns the files of a model's folder: the weights, then all others.
func LayOutFolder(c *model.Model, format *model.Format, options model.Options) ([]model.Output, error) {
	files, err := FolderFiles(c)
	if err != nil {
		return nil, err
	}
	outputs, err := format.Layout(&c.WithoutFiles().Container, WeightsName(c, format), options)
	weights := outputs
	for _, file := range files {
		top, _, _ := strings.Cut(file.Name, "/")
		if slices.ContainsFunc(weights, func(o model.Output) bool { return WholeName(o.Name) == WholeName(top) }) {
			return nil, fmt.Errorf("the weights need the name of %s; rename or remove that", path.Join("__files__", top))
		}
		outputs = append(outputs, model.Output{Name: file.Name, Data: file.Data})
	}
	return outputs, err
}
