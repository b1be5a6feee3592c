package spelling

// A size is a length of an axis. It is found from the GGUF's keys, which both directions have by then.
type size func(*translation) int64

func countOf(name string) size {
	return func(t *translation) int64 { return t.keys.Count(t.key(name)) }
}

func countOr(name string, otherwise size) size {
	return func(t *translation) int64 { return t.keys.CountOr(t.key(name), otherwise(t)) }
}

func times(a, b size) size { return func(t *translation) int64 { return a(t) * b(t) } }

func constant(n int64) size { return func(*translation) int64 { return n } }

var (
	layers     = countOf("block_count")
	positions  = countOf("context_length")
	hidden     = countOf("embedding_length")
	inner      = countOf("feed_forward_length")
	experts    = countOf("expert_count")
	heads      = countOf("attention.head_count")
	keyHeads   = countOr("attention.head_count_kv", heads)
	head       = countOr("attention.key_length", evenShare)
	queryRows  = times(heads, head)
	keyRows    = times(keyHeads, head)
	rotaryPart = countOr("rope.dimension_count", head)
)

// evenShare is the size of a head unless the model says otherwise.
func evenShare(t *translation) int64 { return hidden(t) / heads(t) }

func fusedRows(t *translation) int64 { return queryRows(t) + 2*keyRows(t) }

func vocabulary(t *translation) int64 { return t.config.Count("vocab_size") }
