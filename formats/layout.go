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
	"ztfs/formats/internal/configfile"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/torchsla/partitioned"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

const configFile, maxConfigBytes = configfile.Name, configfile.MaxBytes

// weightsKey is the field of the config that tells transformers to load a file of another name than the usual.
const weightsKey = "transformers_weights"

var weightsField = regexp.MustCompile(`("` + weightsKey + `"\s*:\s*)"(?:[^"\\]|\\.)*"`)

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
		config, _ := configfile.Text(c, configFile) // Whoever copies the file reports that.
		switch {
		case configfile.Data(c, "adapter_config.json") != nil:
			stem = "adapter_model"
		case bytes.Contains(config, []byte(`"_diffusers_version"`)):
			stem = "diffusion_pytorch_model"
		case configfile.Data(c, "open_clip_config.json") != nil && config == nil:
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

// FolderFiles returns the files that lie beside the weights of c in its folder. transformers takes the
// dtype of the weights, and perhaps the name of their file, from the config, so those are made true.
// If the config cannot be read, the files come with the error.
func FolderFiles(c *model.Container) ([]model.File, error) {
	text, err := configfile.Text(c, configFile)
	if err != nil {
		broken := mmapio.Broken(configfile.Data(c, configFile).Size(), err)
		return configfile.Replace(c, configFile, broken).Files, err
	}
	// The text is edited, so that all else stays as it was written.
	edited := weightsField.ReplaceAll(withTrueDType(text, c), []byte("${1}null"))
	if bytes.Equal(edited, text) {
		return c.Files, nil
	}
	return configfile.Replace(c, configFile, mmapio.Bytes(edited)).Files, nil
}

func withTrueDType(text []byte, c *model.Container) []byte {
	parsed, _ := model.ParseJSON(text) // A config that no loader reads needs no correction.
	config, _ := parsed.(model.Metadata)
	named, actual := namedDType(config), mainFloatType(c)
	if named == "" || actual == "" || named == string(actual) || config.Get("quantization_config") != nil {
		return text
	}
	// Nested configs repeat the dtype.
	field := regexp.MustCompile(`("(?:torch_)?dtype"\s*:\s*")` + regexp.QuoteMeta(named) + `"`)
	return field.ReplaceAll(text, []byte(`${1}`+actual+`"`))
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
