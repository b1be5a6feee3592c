package spelling

import (
	"cmp"
	"slices"

	"ztfs/formats/step/internal/spelling/fields"
)

// A trait is something that only some layers of a model may have. Its value completes "the layers that have".
type trait string

const (
	windowed  trait = "a sliding window"
	recurrent trait = "a recurrent state"
	attending trait = "attention"
	feeding   trait = "an MLP or experts"
	routed    trait = "experts"
	rotary    trait = "RoPE"
)

// in holds in the layers that have the trait.
func in(name trait) condition {
	return func(t *translation) bool {
		has := t.traits[name]
		return t.layer >= 0 && t.layer < len(has) && has[t.layer]
	}
}

// A side is where one runtime keeps its settings.
type side struct {
	*fields.Fields
	// prefix starts the name of each key.
	prefix string
}

func (t *translation) configSide() side { return side{t.config, ""} }
func (t *translation) keysSide() side   { return side{t.keys, t.key("")} }

// A pattern is one runtime's way to say which layers have a trait.
type pattern struct {
	read func(t *translation, s side) []bool
	// write comes as near as the runtime allows. Its caller reads the result back.
	write func(t *translation, s side, has []bool)
}

// byLayer is a trait, and how config.json and the GGUF's keys each place it.
func byLayer(name trait, config, keys pattern) setting {
	carry := func(t *translation, has []bool, to pattern, s side, runtime string) {
		t.traits[name] = has
		to.write(t, s, has)
		if !t.checking && !slices.Equal(to.read(t, s), has) {
			t.Failf("the layers that have %s are %v, and %s cannot place them so", name, indices(has), runtime)
		}
	}
	return setting{
		toGGUF: func(t *translation) {
			carry(t, config.read(t, t.configSide()), keys, t.keysSide(), "llama.cpp's "+t.family.architecture)
		},
		toConfig: func(t *translation) {
			carry(t, keys.read(t, t.keysSide()), config, t.configSide(), "transformers' "+t.family.modelType)
		},
		pick: func(t *translation, kept []int) {
			t.traits[name] = picked(t.traits[name], kept)
			config.write(t, t.configSide(), t.traits[name])
			keys.write(t, t.keysSide(), t.traits[name])
		},
	}
}

func indices(has []bool) (found []int64) {
	for i, is := range has {
		if is {
			found = append(found, int64(i))
		}
	}
	return found
}

// perLayer returns the value of each layer.
func perLayer[T any](t *translation, value func(layer int) T) []T {
	values := make([]T, min(layers(t), maxLayers))
	for i := range values {
		values[i] = value(i)
	}
	return values
}

// rule is a pattern that the runtime has built in.
func rule(has func(t *translation, layer int) bool) pattern {
	return pattern{
		read: func(t *translation, _ side) []bool {
			return perLayer(t, func(layer int) bool { return has(t, layer) })
		},
		write: func(*translation, side, []bool) {},
	}
}

var (
	allLayers = rule(func(*translation, int) bool { return true })
	noLayers  = rule(func(*translation, int) bool { return false })
)

func inverse(p pattern) pattern {
	flip := func(has []bool) []bool {
		flipped := make([]bool, len(has))
		for i, is := range has {
			flipped[i] = !is
		}
		return flipped
	}
	return pattern{
		read:  func(t *translation, s side) []bool { return flip(p.read(t, s)) },
		write: func(t *translation, s side, has []bool) { p.write(t, s, flip(has)) },
	}
}

// exceptEvery gives the trait to all but every n-th layer, where key holds n. With 0, all have it.
func exceptEvery(key string, usual int64) pattern { return periodic(key, usual, 1) }

// exceptFirstOfEvery is like [exceptEvery], but counts from the first layer, which lacks the trait.
func exceptFirstOfEvery(key string, usual int64) pattern { return periodic(key, usual, 0) }

// periodic numbers the layers from first, and leaves out the multiples of a period.
func periodic(key string, usual int64, first int) pattern {
	read := func(t *translation, s side) []bool {
		period := usual
		if s.Has(s.prefix + key) {
			period = s.CountOr(s.prefix+key, 0)
		}
		return perLayer(t, func(layer int) bool { return period == 0 || int64(layer+first)%period != 0 })
	}
	return pattern{read, func(t *translation, s side, has []bool) {
		if s.IsList(s.prefix+key) || !slices.Equal(read(t, s), has) {
			s.Set(s.prefix+key, cmp.Or(slices.Index(has[1-first:], false)+1, len(has)+1))
		}
	}}
}

// after gives the trait to all but the first n layers, where key holds n.
func after(key string) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			leading := s.CountOr(s.prefix+key, 0)
			return perLayer(t, func(layer int) bool { return int64(layer) >= leading })
		},
		write: func(_ *translation, s side, has []bool) { s.Set(s.prefix+key, len(has)-len(indices(has))) },
	}
}

// oneEach returns the part of a list that has an item for each layer. Draft layers may follow.
func oneEach[T any](t *translation, s side, key string, items []T) []T {
	if int64(len(items)) < layers(t) {
		s.Refuse(s.prefix+key, "the model has %d layers, and each needs an item", layers(t))
		return perLayer(t, func(int) (zero T) { return zero })
	}
	return perLayer(t, func(layer int) T { return items[layer] })
}

// listed reads a flag for each layer from key, if it holds a list, and otherwise is the other pattern.
func listed(key string, otherwise pattern) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			if !s.IsList(s.prefix + key) {
				return otherwise.read(t, s)
			}
			return oneEach(t, s, key, s.Flags(s.prefix+key))
		},
		write: otherwise.write,
	}
}

// flagged is [listed], and writes the list too.
func flagged(key string, otherwise pattern) pattern {
	return pattern{listed(key, otherwise).read, func(_ *translation, s side, has []bool) {
		s.Set(s.prefix+key, fields.List(has))
	}}
}

// numbered is like [flagged], with 1 and 0 for the flags.
func numbered(key string, otherwise pattern) pattern {
	return pattern{listed(key, otherwise).read, func(_ *translation, s side, has []bool) {
		numbers := make([]int64, len(has))
		for _, layer := range indices(has) {
			numbers[layer] = 1
		}
		s.Set(key, fields.List(numbers))
	}}
}

// among reads the numbers of the layers that have the trait from key, if it is there.
func among(key string, otherwise pattern) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			if !s.Has(key) {
				return otherwise.read(t, s)
			}
			numbers := s.Counts(key)
			return perLayer(t, func(layer int) bool { return slices.Contains(numbers, int64(layer)) })
		},
		write: func(_ *translation, s side, has []bool) { s.Set(key, fields.List(indices(has))) },
	}
}

// zeroIn marks the layers that have the trait by 0 in a list of counts.
func zeroIn(key string) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			if !s.IsList(s.prefix + key) {
				return noLayers.read(t, s)
			}
			counts := oneEach(t, s, key, s.Counts(s.prefix+key))
			return perLayer(t, func(layer int) bool { return counts[layer] == 0 })
		},
		write: func(t *translation, s side, has []bool) {
			counts := slices.Repeat([]any{countOr(key, one)(t)}, len(has))
			for _, layer := range indices(has) {
				counts[layer] = int64(0)
			}
			s.Set(s.prefix+key, counts)
		},
	}
}

// The names of transformers for kinds of layer.
const (
	typesKey     = "layer_types"
	slidingLayer = "sliding_attention"
	fullLayer    = "full_attention"
	linearLayer  = "linear_attention"
)

var olderLayerNames = map[string]string{"mamba": linearLayer, "attention": fullLayer}

// named reads a name for each layer from key: yes if it has the trait, and no if not.
func named(key, yes, no string, otherwise pattern) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			if !s.Has(key) {
				return otherwise.read(t, s)
			}
			names := oneEach(t, s, key, s.Texts(key))
			return perLayer(t, func(layer int) bool {
				name := cmp.Or(olderLayerNames[names[layer]], names[layer])
				if name != yes && name != no {
					s.Refuse(key, "ztfs knows only %s and %s in a %s", yes, no, t.family.modelType)
				}
				return name == yes
			})
		},
		write: func(t *translation, s side, has []bool) {
			names := map[bool]string{true: yes, false: no}
			s.Set(key, perLayer(t, func(layer int) string { return names[has[layer]] }))
		},
	}
}

// provided is the pattern if the condition holds. Otherwise no layer has the trait.
func provided(c condition, p pattern) pattern {
	return pattern{
		read: func(t *translation, s side) []bool {
			if has := p.read(t, s); c(t) {
				return has
			}
			return noLayers.read(t, s)
		},
		write: func(t *translation, s side, has []bool) {
			if c(t) {
				p.write(t, s, has)
			}
		},
	}
}
