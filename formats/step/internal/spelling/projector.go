package spelling

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/mmapio"
)

// A seeing model is a language model with a vision tower.
type seeing struct {
	// modelType and class are transformers' names for the whole, and processor its class for images and text together.
	modelType, class, processor string
	// architectures are llama.cpp's names for the language model.
	architectures []string
	tower         *tower
	// textPrefix takes the place of "model." in the language model's names, and towerPrefix starts the tower's.
	textPrefix, towerPrefix string
	// tokens gives the text of the token whose id each of these settings holds.
	tokens map[string]string
}

var (
	qwenTokens = map[string]string{
		"image_token_id": "<|image_pad|>", "video_token_id": "<|video_pad|>",
		"vision_start_token_id": "<|vision_start|>", "vision_end_token_id": "<|vision_end|>",
	}
	gemma3Tokens = map[string]string{
		"image_token_index": "<image_soft_token>", "boi_token_index": "<start_of_image>",
		"eoi_token_index": "<end_of_image>",
	}
	gemma4Tokens = map[string]string{
		"image_token_id": "<|image|>", "video_token_id": "<|video|>", "boi_token_id": "<|image>",
		"eoi_token_id": "<image|>",
	}
)

// The prefixes are those of the published checkpoints, which every release of transformers loads.
const nestedText, outerText = "model.language_model.", "language_model.model."

var seeingModels = []*seeing{
	{"qwen2_vl", "Qwen2VL", "Qwen2VL", []string{"qwen2vl"}, qwen2Tower, "model.", "", qwenTokens},
	{"qwen2_5_vl", "Qwen2_5_VL", "Qwen2_5_VL", []string{"qwen2vl"}, qwen25Tower, "model.", "", qwenTokens},
	{"qwen3_vl", "Qwen3VL", "Qwen3VL", []string{"qwen3vl"}, qwen3Tower, nestedText, "model.", qwenTokens},
	{"qwen3_vl_moe", "Qwen3VLMoe", "Qwen3VL", []string{"qwen3vlmoe"}, qwen3Tower, nestedText, "model.", qwenTokens},
	{"qwen3_5", "Qwen3_5", "Qwen3VL", []string{"qwen35"}, qwen3Tower, nestedText, "model.", qwenTokens},
	{"qwen3_5_moe", "Qwen3_5Moe", "Qwen3VL", []string{"qwen35moe"}, qwen3Tower, nestedText, "model.", qwenTokens},
	{"gemma3", "Gemma3", "Gemma3", []string{"gemma3"}, gemma3Tower, outerText, "", gemma3Tokens},
	{"gemma4", "Gemma4", "Gemma4", []string{"gemma4"}, gemma4Tower, nestedText, "model.", gemma4Tokens},
	{"mistral3", "Mistral3", "Pixtral", []string{"llama", "mistral3"}, pixtralTower, outerText, "",
		map[string]string{"image_token_index": "[IMG]"}},
}

const (
	projectorTypeKey           = "clip.projector_type"
	minPixelsKey, maxPixelsKey = "image_min_pixels", "image_max_pixels"
	imageProcessorFile         = "preprocessor_config.json"
	processorFile              = "processor_config.json"
)

// visionTensor matches the name of one of a vision tower's tensors, up to where its modules' names start.
var visionTensor = regexp.MustCompile(
	`^(?:model\.)?(visual|vision_tower|multi_modal_projector|embed_vision)\.(?:vision_model\.)?`)

// startTower returns the translation of a tower's tensors. Its errors are its own.
func (t *translation) startTower(tw *tower, tensors []*model.Tensor, source string) *translation {
	v := start(model.Of(tensors...), Env{Cache: t.cache, Notices: t.Notices})
	f := tw.family
	f.architecture, f.modelType = visionKeys, "vision tower"
	v.family, v.fromGGUF = &f, t.fromGGUF
	v.config, v.keys = fields.New("vision_config", nil, v.Report), fields.New(source, nil, v.Report)
	return v
}

func (t *translation) towerSlots(tw *tower) []slot {
	if tw.more != nil {
		t.family.modules = join(t.family.modules, tw.more(t))
	}
	return t.slots()
}

// setTowerAside takes the tensors of a tower that ztfs knows out of the source, and returns them.
func (t *translation) setTowerAside() (*seeing, []*model.Tensor) {
	modelType := t.folder.Object(model.ConfigFile).Text("model_type")
	i := slices.IndexFunc(seeingModels, func(s *seeing) bool { return s.modelType == modelType })
	if i < 0 {
		return nil, nil
	}
	var text, vision []*model.Tensor
	for _, tensor := range t.model.Tensors {
		if visionTensor.MatchString(model.LoadedName(tensor.Name)) {
			vision = append(vision, tensor)
		} else {
			text = append(text, tensor)
		}
	}
	t.model = t.model.WithTensors(text)
	return seeingModels[i], vision
}

// writeProjector adds a tower to the files as a projector, or says why it is left out.
func (t *translation) writeProjector(s *seeing, tensors []*model.Tensor) {
	if len(tensors) == 0 || t.Err != nil {
		return
	}
	data, err := t.projectorOf(s, tensors)
	if err != nil {
		var names []string
		for _, tensor := range tensors {
			names = append(names, tensor.Name)
		}
		t.Addf("no projector is written, so the model takes no images: %v", err)
		t.AddAbout("the vision tower is left out: %s", names...)
		return
	}
	t.folder.Take(imageProcessorFile, processorFile, "video_preprocessor_config.json")
	t.folder.Put(model.ProjectorOf("model.gguf"), data)
}

func (t *translation) projectorOf(s *seeing, tensors []*model.Tensor) (mmapio.Source, error) {
	v := t.startTower(s.tower, tensors, "the projector")
	outer := t.folder.Object(model.ConfigFile)
	v.config.Entries = outer.Object("vision_config").Entries
	for _, key := range s.tower.outer {
		if outer.Has(key) {
			v.config.Set(key, outer.Get(key))
		}
	}
	for key, value := range v.family.defaults {
		v.config.Default(key, value)
	}
	if s.modelType == "qwen3_vl" || s.modelType == "qwen3_vl_moe" {
		v.config.Default(deepStackSetting, []any{int64(8), int64(16), int64(24)})
	}
	v.keys.Entries = model.Metadata{
		{Key: architectureKey, Value: "clip"}, {Key: "general.type", Value: "mmproj"},
		{Key: "clip.has_vision_encoder", Value: true}, {Key: projectorTypeKey, Value: s.tower.projector},
		{Key: v.key("projection_dim"), Value: hidden(t)},
	}
	v.family.settings.toGGUF(v)
	v.readImageProcessor(s.tower, fields.NewFolder(t.model.Files, v.Report))
	v.towerToGGUF(s.tower)
	if s.tower == pixtralTower {
		v.addRowBreak(t)
	}
	if v.Err != nil {
		return nil, v.Err
	}
	keys := typed(gguf.WithFileType(v.keys.Entries, mainType(v.result)))
	projector := &model.Container{Tensors: v.result, Metadata: keys}
	var report model.Report
	gguf.Format.Check(projector, model.Options{}, &report)
	if len(report.Problems) > 0 {
		return nil, errors.New(report.Problems[0])
	}
	outputs, err := gguf.Format.Layout(projector, "", model.Options{})
	if err != nil {
		return nil, err
	}
	return outputs[0].Data, nil
}

func (t *translation) readImageProcessor(tw *tower, folder *fields.Folder) {
	processor := folder.Object(imageProcessorFile)
	if whole := folder.Object(processorFile); whole.Has("image_processor") {
		processor = whole.Object("image_processor")
	}
	processor.Default("image_mean", tw.mean)
	processor.Default("image_std", tw.deviation)
	if !processor.Flag("do_normalize", true) {
		processor.Set("image_mean", []float64{0, 0, 0})
		processor.Set("image_std", []float64{1, 1, 1})
	}
	for _, key := range []string{"image_mean", "image_std"} {
		perColour := processor.Numbers(key)
		if len(perColour) != 3 {
			processor.Refuse(key, "llama.cpp needs a number for each of three colours")
		}
		t.keys.Set(t.key(key), perColour)
	}
	if !processor.Flag("do_rescale", true) {
		processor.Refuse("do_rescale", "llama.cpp always divides pixels by 255")
	}
	// Qwen's limits on the size of an image are kept for the way back.
	size := processor.Entries.Object("size")
	least := cmp.Or(processor.Get("min_pixels"), size.Get("shortest_edge"))
	most := cmp.Or(processor.Get("max_pixels"), size.Get("longest_edge"))
	if least != nil && most != nil {
		t.keys.Set(t.key(minPixelsKey), least)
		t.keys.Set(t.key(maxPixelsKey), most)
	}
}

func (t *translation) towerToGGUF(tw *tower) {
	for _, tensor := range t.model.Tensors {
		name := visionTensor.ReplaceAllString(model.LoadedName(tensor.Name), "$1.")
		if isBound(name) && len(tensor.Shape) == 0 {
			tensor = t.reshaped(tensor, []int64{1})
		}
		if t.family.unused == nil || !t.family.unused.MatchString(name) {
			t.source[name] = tensor
		}
	}
	for _, s := range t.towerSlots(tw) {
		if tensors := t.takeAll(s); tensors != nil && t.Err == nil {
			t.result = append(t.result, t.slotToGGUF(s, tensors)...)
		}
	}
	t.accountForRest()
}

// addRowBreak copies the embedding of [IMG_BREAK] from the language model.
func (t *translation) addRowBreak(text *translation) {
	id := text.tokenID("[IMG_BREAK]")
	i := slices.IndexFunc(text.result, func(tensor *model.Tensor) bool { return tensor.Name == embeddingTensor })
	if id < 0 || i < 0 {
		t.Failf("the model has no embedding for the token [IMG_BREAK]")
		return
	}
	table, width := t.float32s(text.result[i]), hidden(text)
	row := mmapio.Slice(table.Data(), 4*id*width, 4*width)
	t.result = append(t.result, model.NewTensor(rowBreak, table.DType(), []int64{width}, row))
}

// tokenID returns the id of a token of the GGUF, or -1.
func (t *translation) tokenID(text string) int64 {
	tokens, _ := t.keys.Get(tokensKey).([]any)
	return int64(slices.Index(tokens, any(text)))
}

// readGGUF parses a projector that travels as a file.
func readGGUF(file model.File, cache *mmapio.Cache) (*model.Companion, error) {
	c, err := gguf.Format.Read(model.Input{Name: file.Name, Source: file.Data, Cache: cache})
	if err == nil {
		err = c.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Name, err)
	}
	return &model.Companion{Source: file.Name, Container: *c}, nil
}
