package spelling

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/internal/printable"
)

// findProjector returns the projector that belongs to a GGUF, and the model that they make together, or nil.
func (t *translation) findProjector() (*model.Companion, *seeing) {
	canSee := func(s *seeing) bool { return slices.Contains(s.architectures, t.family.architecture) }
	projector, named := t.model.Projector, t.model.Projector != nil
	if !named && slices.ContainsFunc(seeingModels, canSee) {
		projector = t.projectorBeside()
	}
	if projector == nil {
		return nil, nil
	}
	kind := projector.Metadata.Text(projectorTypeKey, visionKeys+".projector_type")
	i := slices.IndexFunc(seeingModels, func(s *seeing) bool { return canSee(s) && s.tower.projector == kind })
	if i >= 0 && projector.Metadata.Get(visionKeys+".projection_dim") == hidden(t) {
		return projector, seeingModels[i]
	}
	fault := fmt.Sprintf("%s, of the type %q, is no projector that ztfs knows for a %s of this width",
		projector.Source, kind, t.family.architecture)
	if named {
		t.Failf("%s; give the one that came with the model", fault)
	}
	t.Addf("%s, so it is left out", fault)
	return nil, nil
}

func (t *translation) projectorBeside() *model.Companion {
	files := t.model.Projectors()
	var err error
	if len(files) != 1 && t.model.FindProjectors != nil {
		files, err = t.model.FindProjectors()
	}
	var names []string
	for _, file := range files {
		names = append(names, file.Name)
	}
	if len(files) > 1 {
		t.Addf("no vision tower is taken, since there are several projectors: %s; choose one with --mmproj",
			printable.Some(names))
	}
	var projector *model.Companion
	if len(files) == 1 {
		projector, err = readGGUF(files[0], t.cache)
	}
	if err != nil {
		t.Failf("its projector: %w; move that away to convert the language model alone", err)
	}
	return projector
}

// addTower makes a language model that has come back from a GGUF a part of the model that its projector completes.
func (t *translation) addTower() {
	projector, s := t.findProjector()
	if projector == nil || t.Err != nil {
		return
	}
	v := t.startTower(s.tower, projector.Tensors, projector.Source)
	v.keys.Entries = projector.Metadata
	v.towerFromGGUF(s)
	if v.Err != nil {
		t.Failf("%s: %w", projector.Source, v.Err)
		return
	}
	if s.modelType == "qwen3_vl_moe" {
		t.stackExperts()
	}
	for i, tensor := range t.result {
		t.result[i] = tensor.WithName(s.textName(tensor.Name))
	}
	t.result = append(t.result, v.result...)
	t.nestConfig(s, v.config)
	t.writeProcessor(s, v)
	for _, file := range t.model.Projectors() {
		t.folder.Take(file.Name)
	}
	t.Addf("the vision tower is taken from %s", projector.Source)
}

func (s *seeing) textName(name string) string {
	if rest, inner := strings.CutPrefix(name, "model."); inner {
		return s.textPrefix + rest
	}
	if s.textPrefix == outerText {
		return "language_model." + name
	}
	return name
}

func (t *translation) towerFromGGUF(s *seeing) {
	var audio []string
	for _, tensor := range t.model.Tensors {
		if strings.HasPrefix(tensor.Name, "a.") || strings.HasPrefix(tensor.Name, "mm.a.") {
			audio = append(audio, tensor.Name)
		} else if tensor.Name != rowBreak {
			t.source[tensor.Name] = tensor
		}
	}
	t.AddAbout("the tower for sound is left out: %s", audio...)
	t.mendMLPs()
	t.family.settings.toConfig(t)
	for _, slot := range t.towerSlots(s.tower) {
		tensors := t.takeAll(slot)
		if tensors == nil || t.Err != nil {
			continue
		}
		tensor, name := t.dequantized(t.slotToTorch(slot, tensors)[0]), slot.torch[0]
		if isBound(name) {
			tensor = withData(tensor, tensor.DType(), nil, tensor.Data())
		}
		if s.tower == gemma3Tower {
			name = strings.Replace(name, "vision_tower.", "vision_tower.vision_model.", 1)
		}
		t.result = append(t.result, tensor.WithName(s.towerPrefix+name))
	}
	t.accountForRest()
}

// mendMLPs undoes two faults of llama.cpp's converters, as llama.cpp does: up and down swapped, and a wrong inner size.
func (t *translation) mendMLPs() {
	up := t.source["v.blk.0.ffn_up.weight"]
	if up == nil || len(up.Shape) != 2 {
		return
	}
	t.keys.Set(t.key(innerKey), up.Shape[0])
	if up.Shape[1] == hidden(t) {
		return
	}
	t.keys.Set(t.key(innerKey), up.Shape[1])
	swap, stored := strings.NewReplacer(".ffn_up.", ".ffn_down.", ".ffn_down.", ".ffn_up."), maps.Clone(t.source)
	clear(t.source)
	for name, tensor := range stored {
		t.source[swap.Replace(name)] = tensor
	}
}

// stackExperts joins each layer's experts, since transformers' Qwen3-VL loads them only so.
func (t *translation) stackExperts() {
	stacks := map[string][]*model.Tensor{}
	var order []string
	t.result = slices.DeleteFunc(t.result, func(tensor *model.Tensor) bool {
		block, expert, found := strings.Cut(tensor.Name, ".experts.")
		if !found {
			return false
		}
		name := block + ".experts.gate_up_proj"
		if strings.HasSuffix(expert, "down_proj.weight") {
			name = block + ".experts.down_proj"
		}
		if stacks[name] == nil {
			order = append(order, name)
		}
		stacks[name] = append(stacks[name], tensor)
		return true
	})
	count := experts(t)
	for _, name := range order {
		// All the gates come before all the ups, and each expert needs its two together.
		var pieces []*model.Tensor
		for expert := range count {
			for i := expert; i < int64(len(stacks[name])); i += count {
				pieces = append(pieces, stacks[name][i])
			}
		}
		shape := []int64{count, pieces[0].Shape[0] * int64(len(pieces)) / count, pieces[0].Shape[1]}
		t.result = append(t.result, t.concatenate(place{name, shape}, pieces))
	}
}

// nestConfig makes the language model's settings the text_config of the whole.
func (t *translation) nestConfig(s *seeing, vision *fields.Fields) {
	if sections := t.keys.Counts(t.key("rope.dimension_sections")); len(sections) >= 3 {
		t.addRopeParameter(sectionsSetting, fields.List(sections[:3]))
		t.config.Set("model_type", textTypes[s.modelType])
	}
	outer := fields.New(model.ConfigFile, nil, t.Report)
	outer.Set("architectures", []string{s.class + "ForConditionalGeneration"})
	outer.Set("model_type", s.modelType)
	for _, key := range []string{model.TieKey, "dtype", "torch_dtype"} {
		outer.Set(key, t.config.Get(key))
	}
	for _, key := range slices.Sorted(maps.Keys(s.tokens)) {
		if id := t.tokenID(s.tokens[key]); id >= 0 {
			outer.Set(key, id)
		}
	}
	for _, key := range s.tower.outer {
		outer.Set(key, vision.Get(key))
	}
	outer.Set("text_config", t.config.Entries.Without("architectures"))
	outer.Set("vision_config", vision.Entries.Without(s.tower.outer...))
	t.config = outer
}

// writeProcessor writes the settings by which transformers prepares an image, and names the tokens that stand for one.
func (t *translation) writeProcessor(s *seeing, v *translation) {
	images := s.tower.processor(v)
	images["processor_class"] = s.processor + "Processor"
	images["image_mean"], images["image_std"] = v.keys.Numbers(v.key("image_mean")), v.keys.Numbers(v.key("image_std"))
	if v.Err != nil {
		t.Failf("%w", v.Err)
	}
	t.folder.Write(imageProcessorFile, images)

	whole := values{"processor_class": images["processor_class"]}
	for _, key := range []string{"image_seq_length", mergeSizeKey} {
		if images[key] != nil {
			whole[key] = images[key]
		}
	}
	switch s.tower {
	case pixtralTower:
		whole["patch_size"] = images["patch_size"]
	case gemma3Tower, gemma4Tower: // Their processors ask the tokenizer for its image_token and the like.
		t.nameImageTokens(s)
	}
	t.folder.Write(processorFile, whole)
}

func (t *translation) nameImageTokens(s *seeing) {
	const file = "tokenizer_config.json"
	if !t.folder.Has(file) {
		return
	}
	var named model.Metadata
	for _, key := range slices.Sorted(maps.Keys(s.tokens)) {
		if t.tokenID(s.tokens[key]) >= 0 {
			named = append(named, model.Entry{Key: key[:strings.LastIndexByte(key, '_')], Value: s.tokens[key]})
		}
	}
	settings := t.folder.Object(file)
	settings.Set("extra_special_tokens", named)
	t.folder.Write(file, settings)
}
