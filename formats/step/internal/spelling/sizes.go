package spelling

import "slices"

// A size is a length of an axis. It is found from the GGUF's keys, which both directions have by then.
type size func(*translation) int64

// countOf reads a key that holds one count, or one for each layer. Outside the layers it gives the largest.
func countOf(name string) size {
	return func(t *translation) int64 {
		counts := t.keys.Counts(t.key(name))
		if t.layer >= 0 && t.layer < len(counts) && counts[t.layer] > 0 {
			return counts[t.layer]
		}
		if largest := slices.Max(append(counts, 0)); largest > 0 {
			return largest
		}
		return t.keys.Count(t.key(name))
	}
}

// countOr is [countOf] for a key that may be absent or 0.
func countOr(name string, otherwise size) size {
	return func(t *translation) int64 {
		if slices.Max(append(t.keys.Counts(t.key(name)), 0)) == 0 {
			return otherwise(t)
		}
		return countOf(name)(t)
	}
}

// configured reads config.json, for the few sizes that have no key.
func configured(key string) size { return func(t *translation) int64 { return t.config.Count(key) } }

func constant(n int64) size { return func(*translation) int64 { return n } }

func times(a, b size) size { return func(t *translation) int64 { return a(t) * b(t) } }

func twice(a size) size { return times(constant(2), a) }

// over is at least 1, so that it is safe to divide by. A tensor's shape shows up a wrong setting.
func over(a, b size) size { return func(t *translation) int64 { return max(a(t)/b(t), 1) } }

func minus(a, b size) size { return func(t *translation) int64 { return max(a(t)-b(t), 1) } }

func plus(terms ...size) size {
	return func(t *translation) (sum int64) {
		for _, term := range terms {
			sum += term(t)
		}
		return sum
	}
}

func lengths(t *translation, sizes []size) []int64 {
	shape := make([]int64, len(sizes))
	for i, size := range sizes {
		shape[i] = size(t)
	}
	return shape
}

const (
	blocksKey   = "block_count"
	innerKey    = "feed_forward_length"
	keyHeadsKey = "attention.head_count_kv"
)

var (
	one = constant(1)
	// draftLayers follow the model's own, and predict further tokens for speculative decoding.
	draftLayers = countOr("nextn_predict_layers", constant(0))
	layers      = minus(countOf(blocksKey), draftLayers)
	positions   = countOf("context_length")
	hidden      = countOf("embedding_length")
	inner       = countOf(innerKey)
	heads       = countOf("attention.head_count")
	keyHeads    = countOr(keyHeadsKey, heads)
	// evenShare is the size of a head unless the model says otherwise.
	evenShare  = over(hidden, heads)
	head       = countOr("attention.key_length", evenShare)
	queryRows  = times(heads, head)
	keyRows    = times(keyHeads, head)
	fusedRows  = plus(queryRows, keyRows, keyRows)
	rotaryPart = countOr("rope.dimension_count", head)
	vocabulary = configured("vocab_size")
)
