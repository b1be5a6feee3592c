package formats

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/convert"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla/partitioned"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// configFile is where transformers and diffusers look for a model's description.
const configFile = "config.json"

// maxConfigBytes is ample: the largest list thousands of class labels.
const maxConfigBytes = 16 << 20

// ForFolder returns the format of a new folder, unless the user names one.
func ForFolder(partitions int) *model.Format {
	if partitions > 0 {
		return partitioned.Writer
	}
	return safetensors.Format
}

// WeightsName returns the name under which the loader of c's folder looks for its weights.
func WeightsName(c *model.Container, format *model.Format) string {
	stem := "model"
	if format == safetensors.Format {
		config, _ := readConfig(c) // Whoever copies the file reports that.
		switch {
		case findFile(c, "adapter_config.json") >= 0:
			stem = "adapter_model"
		case bytes.Contains(config, []byte(`"_diffusers_version"`)):
			stem = "diffusion_pytorch_model"
		case findFile(c, "open_clip_config.json") >= 0 && config == nil:
			stem = "open_clip_model"
		}
	}
	if len(format.Extensions) == 0 {
		return stem + "." + format.Name
	}
	return stem + format.Extensions[0]
}

var shardSuffix = regexp.MustCompile(`(-\d{5}-of-\d{5})(\.[^.]+)$|\.index\.json$`)

// WholeName returns the name that a shard, a part or an index would have if the model were one file.
func WholeName(name string) string { return shardSuffix.ReplaceAllString(name, "$2") }

func findFile(c *model.Container, name string) int {
	return slices.IndexFunc(c.Files, func(f model.File) bool { return f.Name == name })
}

// readConfig returns nil if c has no config of a sensible size.
func readConfig(c *model.Container) ([]byte, error) {
	i := findFile(c, configFile)
	if i < 0 || c.Files[i].Data.Size() > maxConfigBytes {
		return nil, nil
	}
	text, err := mmapio.ReadAll(c.Files[i].Data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	return model.ToUTF8(text), nil
}

// FolderFiles returns the files that lie beside the weights of c in its folder. transformers
// loads a model in the dtype that the config names, so that is made the one of the weights.
// If the config cannot be read, the files come with the error.
func FolderFiles(c *model.Container) ([]model.File, error) {
	text, err := readConfig(c)
	if err != nil {
		return withConfig(c, mmapio.Broken(c.Files[findFile(c, configFile)].Data.Size(), err)), err
	}
	parsed, _ := model.ParseJSON(text) // A config that no loader reads needs no correction.
	config, _ := parsed.(model.Metadata)
	named, actual := namedDType(config), mainFloatType(c)
	if named == "" || actual == "" || named == string(actual) || config.Get("quantization_config") != nil {
		return c.Files, nil
	}
	// The text is edited, so that all else stays as it was written. Nested configs repeat the dtype.
	field := regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*")` + regexp.QuoteMeta(named) + `"`)
	return withConfig(c, mmapio.Bytes(field.ReplaceAll(text, []byte(`${1}`+actual+`"`)))), nil
}

func withConfig(c *model.Container, config mmapio.Source) []model.File {
	files := slices.Clone(c.Files)
	files[findFile(c, configFile)].Data = config
	return files
}

func namedDType(config model.Metadata) string {
	current, _ := config.Get("dtype").(string)
	legacy, _ := config.Get("torch_dtype").(string)
	named := cmp.Or(current, legacy)
	if nested, ok := config.Get("text_config").(model.Metadata); ok && named == "" {
		return namedDType(nested)
	}
	return named
}

// mainFloatType returns the type of most of the weights, if a model can be loaded in it.
func mainFloatType(c *model.Container) convert.DType {
	counts := map[convert.DType]int64{"": 0}
	for _, t := range c.Tensors {
		if kind := t.DType().Kind(); kind == convert.KindFloat || kind == convert.KindQuantized {
			elements, _ := convert.Elements(t.Shape) // The shape has been validated.
			counts[t.DType()] += elements
		}
	}
	most := slices.MaxFunc(slices.Sorted(maps.Keys(counts)), func(a, b convert.DType) int { return cmp.Compare(counts[a], counts[b]) })
	if !slices.Contains([]convert.DType{convert.Float64, convert.Float32, convert.Float16, convert.BFloat16}, most) {
		return ""
	}
	return most
}

// LayOutFolder returns the files of a model's folder: the weights, then all others.
func LayOutFolder(c *model.Container, format *model.Format, options model.Options) ([]model.Output, error) {
	files, err := FolderFiles(c)
	if err != nil {
		return nil, err
	}
	outputs, err := format.Layout(c.WithoutFiles(), WeightsName(c, format), options)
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
