package spelling

import "slices"

// A module is a weight, and perhaps a bias, as both runtimes store it.
type module struct {
	// torch and gguf are its names, less ".weight". # stands for a layer's number, and * for an expert's.
	torch, gguf string
	// shape is the weight's as in GGUF, and that of one expert if torch has a *.
	shape []size
	// stored is the shape in transformers, if that lays the same values out on other axes.
	stored []size
	flags  flags
	// order moves rows or columns.
	order *order
	// scale is what GGUF holds the values multiplied by.
	scale func(*translation) float32
	// bias is empty for none, always, or the key of config.json that decides.
	bias string
	// when must all hold for the module to exist.
	when []condition

	// parts, if any, take the place of gguf. transformers stores groups runs, each with a share of every part.
	// Parts of one name are joined in GGUF, and one without a name is dropped.
	parts  []module
	groups size
}

const always = "always"

type flags uint16

const (
	// transposed weights have their last two axes swapped in transformers.
	transposed flags = 1 << iota
	// offByOne weights are stored less 1 by transformers.
	offByOne
	// logarithmic weights are stored as log(-x) by transformers.
	logarithmic
	// wide weights must be float32 in llama.cpp, as every vector must.
	wide
	// bare modules have their whole names in torch and gguf.
	bare

	// A head has one of the next three. transformers may always tie it to the embeddings.

	// headOptional says that llama.cpp takes the embeddings for a head that is absent.
	headOptional
	// headRequired says that llama.cpp needs the head, even as a copy of the embeddings.
	headRequired
	// headTied says that llama.cpp always takes the embeddings.
	headTied

	anyHead = headOptional | headRequired | headTied
)

// An order takes runs of rows, or of columns, as cells of a grid: down by across in transformers, and across by
// down in llama.cpp. The grid repeats to the end of the axis.
type order struct {
	down, across, run size
	columns           bool
}

// rotated pairs rows for RoPE: the halves of a head in transformers, and neighbours in llama.cpp.
var rotated = &order{down: constant(2), across: over(head, constant(2)), run: one}

// A condition is a fact about the model, or about the layer at hand.
type condition func(*translation) bool

func not(c condition) condition { return func(t *translation) bool { return !c(t) } }

func equal(a, b size) condition { return func(t *translation) bool { return a(t) == b(t) } }

func never(*translation) bool { return false }

func firstLayer(t *translation) bool { return t.layer == 0 }

// enabled holds if config.json sets a flag.
func enabled(config string) condition {
	return func(t *translation) bool { return t.config.Flag(config, false) }
}

// positive holds if the GGUF has a count under key.
func positive(key string) condition {
	return func(t *translation) bool { return countOr(key, constant(0))(t) > 0 }
}

// The constructors return lists, so that a declaration joins single modules and sets of them alike.
type modules []module

func join(lists ...modules) modules { return slices.Concat(lists...) }

func weight(torch, gguf string, shape ...size) modules {
	return modules{{torch: torch, gguf: gguf, shape: shape}}
}

// parameter is a tensor whose names need not end in ".weight".
func parameter(torch, gguf string, shape ...size) modules {
	return weight(torch, gguf, shape...).with(bare)
}

// part is a share of a module that GGUF stores apart.
func part(gguf string, shape ...size) modules { return weight("", gguf, shape...) }

func (list modules) each(change func(*module)) modules {
	list = slices.Clone(list)
	for i := range list {
		change(&list[i])
	}
	return list
}

func (list modules) with(more flags) modules { return list.each(func(m *module) { m.flags |= more }) }

func (list modules) ordered(o *order) modules { return list.each(func(m *module) { m.order = o }) }

func (list modules) scaled(by func(*translation) float32) modules {
	return list.each(func(m *module) { m.scale = by })
}

func (list modules) storedAs(shape ...size) modules {
	return list.each(func(m *module) { m.stored = shape })
}

// biased gives the modules a bias: always, or if config.json sets the key.
func (list modules) biased(key string) modules { return list.each(func(m *module) { m.bias = key }) }

func (list modules) only(when ...condition) modules {
	return list.each(func(m *module) { m.when = slices.Concat(m.when, when) })
}

func (list modules) cut(groups size, parts ...modules) modules {
	return list.each(func(m *module) { m.groups, m.parts = groups, join(parts...) })
}
