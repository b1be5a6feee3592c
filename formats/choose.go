package formats

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/internal/onnx"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// loaderNames are what torch-sla, transformers, diffusers and PEFT look for, each in its own order.
var loaderNames = []string{
	"metadata.json",
	"model.safetensors", "model.safetensors.index.json",
	"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
	"pytorch_model.bin", "pytorch_model.bin.index.json",
	"diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
	"adapter_model.safetensors", "adapter_model.bin",
}

// onnxName is what Optimum and Transformers.js load, of all the precisions in a folder.
const onnxName = "model.onnx"

var (
	// weightsStems name a folder's main weights, whatever their format.
	weightsStems = []string{"model", "pytorch_model", "diffusion_pytorch_model", "consolidated", "weights"}
	// trainerState matches what a trainer saves beside the weights.
	trainerState = regexp.MustCompile(`^(training_args|optimizer|scheduler|scaler|(rng_state|random_states)(_\d+)?)\.(bin|pt|pth|pkl)$`)
)

// candidatesIn goes by names alone.
func (f *finder) candidatesIn(dir string) (found []candidate, err error) {
	entries, err := f.listFiles(dir)
	for _, entry := range entries {
		// Hidden files are scratch, or the "._" twins that macOS leaves.
		c := byName(path.Join(dir, entry.Name))
		if c.format != nil && (entry.Name[0] != '.' || slices.Contains(c.format.Entries, entry.Name)) {
			found = append(found, c)
		}
	}
	return groupShards(found), err
}

// modelsIn returns the distinct models at the top of dir, or the one that a loader would take.
func (f *finder) modelsIn(dir string) ([]candidate, error) {
	found, err := f.candidatesIn(dir)
	if err != nil {
		return nil, err
	}
	entries, _ := f.listFiles(dir) // It has just been listed.
	if len(found)+len(f.subfolders(dir)) > 1 {
		if configured, err := f.configuredModel(dir, entries); err != nil || configured != nil {
			return configured, err
		}
	}
	models := f.choose(found)
	if len(models) == 1 && len(found) > 1 {
		if others := f.choose(f.replacements(models[0], found, namesOf(entries))); len(others) == 1 {
			return others, nil
		}
	}
	return models, nil
}

// configuredModel returns the one candidate that config.json names, if it names any in or below dir.
func (f *finder) configuredModel(dir string, entries []mmapio.Entry) ([]candidate, error) {
	name, err := f.configuredWeights(dir, entries)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", f.store.Address(dir), err)
	}
	if name = path.Clean(name); !model.ValidFileName(name) {
		return nil, nil
	}
	name = path.Join(dir, name)
	found, err := f.candidatesIn(path.Dir(name))
	if isPassing(err) {
		return nil, err
	}
	if i := slices.IndexFunc(found, func(c candidate) bool { return c.name == name }); i >= 0 {
		return found[i : i+1], nil
	}
	return nil, nil
}

// configuredWeights returns the file that config.json tells transformers to load, or "".
func (f *finder) configuredWeights(dir string, entries []mmapio.Entry) (string, error) {
	i := slices.Index(namesOf(entries), model.ConfigFile)
	if i < 0 || entries[i].Err != nil {
		return "", nil
	}
	data, release := mmapio.OpenLater(f.ctx, f.store, path.Join(dir, model.ConfigFile), entries[i])
	text, err := model.ReadText(model.ConfigFile, data)
	_ = release()
	if isPassing(err) {
		return "", err
	}
	if !bytes.Contains(text, []byte(weightsKey)) {
		return "", nil // Whoever needs the config reports what else is wrong with it.
	}
	config, err := model.ReadSettings(model.ConfigFile, mmapio.Bytes(text))
	return config.Text(weightsKey), err
}

// choose looks into no more files than it must.
func (f *finder) choose(found []candidate) []candidate {
	// A numbered set without an index is what no loader takes, so it comes after all that one would.
	for _, isSet := range []bool{false, true} {
		for _, name := range loaderNames {
			if chosen := f.named(found, name, isSet); chosen != nil {
				return chosen
			}
		}
	}
	hasONNXName := slices.ContainsFunc(found, func(c candidate) bool { return c.base() == onnxName })
	for _, tier := range []int{writtenTier, readTier, fallbackTier} {
		var weights []candidate
		for _, c := range found {
			if c.tier() > tier || c.isTrainerState() || hasONNXName && c.format == onnx.Format && c.base() != onnxName {
				continue
			}
			if c = f.confirm(c); c.format != nil && c.tier() <= tier {
				weights = append(weights, c)
			}
		}
		if len(weights) > 0 {
			return f.withoutShards(preferredOf(weights))
		}
	}
	return slices.DeleteFunc(slices.Clone(found), func(c candidate) bool { return !c.isTrainerState() || f.confirm(c).format == nil })
}

// named returns the one candidate that is the given file, or is a complete set of its shards.
func (f *finder) named(found []candidate, name string, isSet bool) []candidate {
	i := slices.IndexFunc(found, func(c candidate) bool {
		return c.complete == isSet && (c.base() == name || isSet && wholeName(c.base()) == name)
	})
	if i < 0 || f.confirm(found[i]).format == nil {
		return nil
	}
	return found[i : i+1]
}

func (c candidate) isTrainerState() bool { return trainerState.MatchString(c.base()) }

// preferredOf drops the formats that only hold the same model again, and whatever an entry stands for.
func preferredOf(found []candidate) []candidate {
	best := slices.MinFunc(found, func(a, b candidate) int { return cmp.Compare(a.rank(), b.rank()) })
	indexed := slices.ContainsFunc(found, func(c candidate) bool { return c.entry && c.rank() == best.rank() })
	withoutExtension := func(c candidate) string { return strings.TrimSuffix(c.name, path.Ext(c.name)) }
	return slices.DeleteFunc(found, func(c candidate) bool {
		if c.rank() == best.rank() {
			return indexed && !c.entry
		}
		return indexed || !c.format.Writable() || c.fallback || withoutExtension(c) == withoutExtension(best)
	})
}

// withoutShards drops the files that another lists as its shards.
func (f *finder) withoutShards(found []candidate) []candidate {
	isShard := map[string]bool{}
	for _, c := range found {
		if len(found) > 1 && c.format.Shards != nil {
			for _, shard := range f.shardsOf(c.name) {
				isShard[shard] = shard != c.base()
			}
		}
	}
	if roots := slices.DeleteFunc(slices.Clone(found), func(c candidate) bool { return isShard[c.base()] }); len(roots) > 0 {
		return roots
	}
	return found
}

// replacements returns what may stand in for an index whose shards are not all present: a complete
// set that it does not list, or, if none of its shards was fetched, the weights in another form.
func (f *finder) replacements(index candidate, found []candidate, present []string) []candidate {
	if !index.entry || !strings.Contains(index.base(), ".index.") {
		return nil
	}
	listed := f.shardsOf(index.name)
	missing := slices.DeleteFunc(slices.Clone(listed), func(shard string) bool {
		_, found := slices.BinarySearch(present, shard)
		return found || strings.Contains(shard, "/")
	})
	if len(missing) == 0 {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(found), func(c candidate) bool {
		isOtherForm := len(missing) == len(listed) && c.name != index.name && !c.fallback && slices.Contains(weightsStems, c.stem())
		return !isOtherForm && (!c.complete || slices.Contains(listed, c.base()))
	})
}
