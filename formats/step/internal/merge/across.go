package merge

import (
	"fmt"
	"slices"

	"ztfs/convert"
	"ztfs/formats/internal/formatkit"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling"
	"ztfs/internal/printable"
)

// An adapter in one spelling merges into a model in the other by way of a translation. Only what the adapter
// changes is translated back, so the rest of the model stays as it is stored.

// LoRA returns m with the adapters merged in, one after the other, and with the settings that they were trained with.
func LoRA(m *model.Model, adapters []Other, env Env) (_ *model.Model, err error) {
	for len(adapters) > 0 && err == nil {
		forGGUF := isGGUFAdapter(adapters[0].Model)
		alike := slices.IndexFunc(adapters, func(a Other) bool { return isGGUFAdapter(a.Model) != forGGUF })
		if alike < 0 {
			alike = len(adapters)
		}
		mergeInto := intoSameSpelling
		switch {
		case forGGUF && m.Architecture() == "":
			mergeInto = intoTransformers
		case !forGGUF && hasLlamaCppNames(m):
			mergeInto = intoLlamaCpp
		}
		m, err = mergeInto(m, adapters[:alike], env)
		adapters = adapters[alike:]
	}
	return m, err
}

// hasLlamaCppNames is false for a diffusion model, whose GGUF has an architecture and keeps its names.
func hasLlamaCppNames(m *model.Model) bool {
	return m.Architecture() != "" && len(m.Renamed) == 0 && slices.Contains(m.Names(), ggufEmbedding)
}

// forSpelling has no notices, since what a translation leaves out is not left out of the result.
func (env Env) forSpelling() spelling.Env { return spelling.Env{Cache: env.Cache} }

// changedIn returns the names of the tensors that a merge has changed or added.
func changedIn(merged, original *model.Model) map[string]bool {
	unchanged := map[*model.Tensor]bool{}
	for _, t := range original.Tensors {
		unchanged[t] = true
	}
	changed := map[string]bool{}
	for _, t := range merged.Tensors {
		changed[t.Name] = !unchanged[t]
	}
	return changed
}

// intoLlamaCpp merges adapters that have transformers' names into a GGUF.
func intoLlamaCpp(m *model.Model, adapters []Other, env Env) (*model.Model, error) {
	there, back := spelling.TensorsForTransformers, spelling.TensorsForLlamaCpp
	for _, a := range adapters {
		files, err := savedFiles(a.Model)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", a.Source, err)
		}
		if len(files) > 0 {
			there, back = spelling.ForTransformers, spelling.ForLlamaCpp
		}
	}
	plain, err := there(m.WithoutFiles(), env.forSpelling())
	if err != nil {
		return nil, err
	}
	merged, err := intoSameSpelling(plain, adapters, env)
	if err != nil {
		return nil, err
	}
	before, err := back(plain, env.forSpelling())
	if err != nil {
		return nil, err
	}
	after, changed, err := spelling.Trace(merged, changedIn(merged, plain), back, env.forSpelling())
	if err != nil {
		return nil, err
	}
	tensors, err := overlayTensors(m.Tensors, after.Tensors, changed)
	if err != nil {
		return nil, err
	}
	return m.WithTensors(tensors).WithMetadata(overlayKeys(m.Metadata, before.Metadata, after.Metadata)), nil
}

// overlayTensors returns a GGUF's tensors with the changed ones in their places, and then those that are new.
func overlayTensors(stored, translated []*model.Tensor, changed map[string]bool) (tensors []*model.Tensor, _ error) {
	fresh := model.ByName(translated)
	for _, t := range stored {
		switch {
		case changed[t.Name] && t.DType().Kind() == convert.KindQuantized:
			return nil, formatkit.InTensor(t.Name, errQuantized)
		case changed[t.Name]:
			tensors = append(tensors, fresh[t.Name])
		case fresh[t.Name] != nil || !spelling.IsFused(t.Name):
			tensors = append(tensors, t)
		}
		delete(fresh, t.Name)
	}
	for _, t := range translated {
		if fresh[t.Name] != nil {
			tensors = append(tensors, t)
		}
	}
	return tensors, nil
}

// overlayKeys returns a GGUF's metadata with the changes from before to after.
func overlayKeys(stored, before, after model.Metadata) model.Metadata {
	for _, entry := range before {
		if after.Get(entry.Key) == nil {
			stored = stored.Without(entry.Key)
		}
	}
	for _, entry := range after {
		if old, _ := before.Find(entry.Key); !old.Equal(entry) {
			stored = stored.With(entry)
		}
	}
	return stored
}

// intoTransformers merges GGUF adapters into a model that has transformers' names.
func intoTransformers(m *model.Model, adapters []Other, env Env) (*model.Model, error) {
	b, err := newBase(m, env)
	if err != nil {
		return nil, err
	}
	for _, t := range m.Tensors {
		if b.quantized[t.Name] {
			return nil, formatkit.InTensor(t.Name, errQuantized)
		}
	}
	plain, err := spelling.TensorsForLlamaCpp(m, env.forSpelling())
	if err != nil {
		return nil, err
	}
	merged, err := intoSameSpelling(plain, adapters, env)
	if err != nil {
		return nil, err
	}
	marked := changedIn(merged, plain)
	after, changed, err := spelling.Trace(merged, marked, spelling.TensorsForTransformers, env.forSpelling())
	if err != nil {
		return nil, err
	}
	isUnchanged := func(t *model.Tensor) bool { return !changed[t.Name] }
	updates, err := newBase(model.Of(slices.DeleteFunc(after.Tensors, isUnchanged)...), env)
	if err != nil {
		return nil, err
	}
	return b.withUpdates(updates)
}

// withUpdates returns the model with other values for some tensors, which may have other names and types.
func (b *base) withUpdates(updates *base) (*model.Model, error) {
	found, extra := bestNaming(b.Model, func(names naming) (map[string]*model.Tensor, []string) {
		return b.match(updates, newTargets(names))
	})
	if len(extra) > 0 {
		return nil, fmt.Errorf("the model has no tensor for %s; merge the adapter into its GGUF", printable.Some(extra))
	}
	tensors := slices.Clone(b.Tensors)
	for i, t := range tensors {
		update := found[t.Name]
		switch {
		case update == nil:
		case !slices.Equal(update.Shape, t.Shape):
			return nil, shapeError(update, t)
		case t.Name == b.head.Name && b.head.Tied || t.Name == b.head.Embedding && b.head.Tied:
			return nil, fmt.Errorf("the adapter changes %q, which the model ties; merge it into the model's GGUF",
				t.Name)
		default:
			tensors[i] = withValues(t, update.DType(), update.Data(), nil, b.env)
		}
	}
	return b.WithTensors(tensors), nil
}
