package locate

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"

	"ztfs/formats/internal/gguf"
	"ztfs/formats/internal/hdf5"
	"ztfs/formats/internal/numpy"
	"ztfs/formats/internal/onnx"
	"ztfs/formats/internal/pytorch"
	"ztfs/formats/internal/safetensors"
	"ztfs/formats/internal/ztensor"
	"ztfs/formats/model"
	"ztfs/mmapio"
)

// WeightsKey is the field of the config that tells transformers to load a file of another name than the usual.
const WeightsKey = "transformers_weights"

// PEFT's names for the weights of an adapter, and for its settings.
const (
	adapterStem   = "adapter_model"
	AdapterConfig = "adapter_config.json"
)

// A rule matches the files that may be the model of their folder.
type rule func(Candidate) bool

// rules are ranked: the first that matches anything gives the folder's models.
var rules = slices.Concat(
	loaderRules(false),
	loaderRules(true), // No loader takes a numbered set without an index.
	[]rule{
		func(c Candidate) bool { return c.isIndex && c.format == safetensors.Format },
		func(c Candidate) bool { return c.format.Writable() && !c.isLastResort() },
		func(c Candidate) bool { return c.isIndex && c.format == pytorch.Format },
		inFormat(pytorch.Format),
		inFormat(numpy.Format),
		func(c Candidate) bool { return c.base() == "model.onnx" }, // Of all precisions, Optimum loads this.
		inFormat(onnx.Format),
		inFormat(pytorch.NemoFormat),
		func(c Candidate) bool { return c.isIndex },
		func(c Candidate) bool { return c.isWrapped },
		inFormat(hdf5.Format),
		inFormat(pytorch.PickleFormat),
		Candidate.isTrainerState,
	})

// loaderNames are what torch-sla, transformers, diffusers and PEFT look for, each in its own order.
var loaderNames = []string{
	"metadata.json",
	"model.safetensors", "model.safetensors.index.json",
	"diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
	"pytorch_model.bin", "pytorch_model.bin.index.json",
	"diffusion_pytorch_model.bin", "diffusion_pytorch_model.bin.index.json",
	"adapter_model.safetensors", "adapter_model.bin",
}

// weightsStems name a folder's main weights, whatever their format.
var weightsStems = []string{"model", "pytorch_model", "diffusion_pytorch_model", "consolidated", "weights"}

// preferred is the order of choice among files that differ only in their extension.
var preferred = []*model.Format{safetensors.Format, gguf.Format, ztensor.Format}

func loaderRules(forSets bool) (rules []rule) {
	for _, name := range loaderNames {
		rules = append(rules, func(c Candidate) bool {
			if forSets {
				return c.complete && !c.isIndex && WholeName(c.base()) == name
			}
			return c.base() == name
		})
	}
	return rules
}

func inFormat(format *model.Format) rule {
	return func(c Candidate) bool { return c.format == format && !c.isWrapped && !c.isTrainerState() }
}

// modelsIn returns the distinct models at the top of dir, or the one that a loader would take.
func (f *Finder) modelsIn(dir string) ([]Candidate, error) {
	found := withoutProjectors(f.candidatesIn(dir))
	if len(found)+len(f.subfolders(dir)) > 1 {
		name, err := f.configuredWeights(dir)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", f.Store.Address(dir), err)
		}
		if model.ValidFileName(path.Clean(name)) {
			if configured, exists := f.At(path.Join(dir, name)); exists {
				return []Candidate{configured}, nil
			}
		}
	}
	models := f.choose(found)
	if len(models) == 1 && len(found) > 1 {
		if others := f.choose(f.replacements(models[0], found)); len(others) == 1 {
			return others, nil
		}
	}
	return models, nil
}

// configuredWeights returns the file that config.json tells transformers to load, or "".
func (f *Finder) configuredWeights(dir string) (string, error) {
	entries, _ := f.list(dir)
	i := slices.IndexFunc(entries, func(e mmapio.Entry) bool { return e.Name == model.ConfigFile })
	if i < 0 || entries[i].Err != nil || entries[i].IsDir {
		return "", nil
	}
	data, release := mmapio.OpenLater(f.ctx, f.Store, path.Join(dir, model.ConfigFile), entries[i])
	text, err := model.ReadText(model.ConfigFile, data)
	_ = release()
	if f.noteOutage(err) != nil || !bytes.Contains(text, []byte(WeightsKey)) {
		return "", nil // Whoever needs the config reports what else is wrong with it.
	}
	config, err := model.ReadSettings(model.ConfigFile, mmapio.Bytes(text))
	return config.Text(WeightsKey), err
}

// choose applies the rules, and looks into no more files than it must.
func (f *Finder) choose(found []Candidate) (chosen []Candidate) {
	for _, matches := range rules {
		for i := range found {
			// A look inside may show another format than the name does.
			if c := &found[i]; c.format != nil && matches(*c) && f.confirm(c) && matches(*c) {
				chosen = append(chosen, *c)
			}
		}
		if len(chosen) > 0 {
			return f.withoutShards(f.withoutCopies(chosen))
		}
	}
	return nil
}

// withoutCopies keeps one of the files that differ only in their extension.
func (f *Finder) withoutCopies(found []Candidate) []Candidate {
	order := slices.Concat(preferred, f.formats)
	bare := func(c Candidate) string { return strings.TrimSuffix(c.Name, path.Ext(c.Name)) }
	best := map[string]int{}
	for _, c := range found {
		if rank, seen := best[bare(c)]; !seen || slices.Index(order, c.format) < rank {
			best[bare(c)] = slices.Index(order, c.format)
		}
	}
	return without(found, func(c Candidate) bool { return c.format != order[best[bare(c)]] })
}

// withoutShards drops the files that another lists as its shards.
func (f *Finder) withoutShards(found []Candidate) []Candidate {
	isShard := map[string]bool{}
	for _, c := range found {
		if len(found) > 1 && c.format.Shards != nil {
			for _, shard := range f.shardsOf(c.Name) {
				isShard[shard] = shard != c.base()
			}
		}
	}
	if roots := without(found, func(c Candidate) bool { return isShard[c.base()] }); len(roots) > 0 {
		return roots
	}
	return found
}

// replacements returns what may stand in for an index whose shards are not all present: a complete
// set that it does not list, or, if none of its shards was fetched, the weights in another form.
func (f *Finder) replacements(index Candidate, found []Candidate) []Candidate {
	if !index.isIndex || !strings.Contains(index.base(), ".index.") {
		return nil
	}
	listed, present := f.shardsOf(index.Name), f.fileNames(path.Dir(index.Name))
	missing := without(listed, func(shard string) bool {
		_, isPresent := slices.BinarySearch(present, shard)
		return isPresent || strings.Contains(shard, "/")
	})
	if len(missing) == 0 {
		return nil
	}
	return without(found, func(c Candidate) bool {
		isOtherSet := c.complete && !slices.Contains(listed, c.base())
		isOtherForm := c.Name != index.Name && !c.isLastResort() && slices.Contains(weightsStems, c.stem())
		return !isOtherSet && (!isOtherForm || len(missing) < len(listed))
	})
}
