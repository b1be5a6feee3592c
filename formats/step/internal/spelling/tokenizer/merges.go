package tokenizer

import (
	"cmp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// tokenizer.json's BPE joins the pairs that it lists, in their order. SentencePiece, as llama.cpp runs it, joins any
// two tokens that make a third, in the order of that token's score.

// scoreByMerges gives the scores by which llama.cpp merges in the same order. A token that no merge makes comes last.
func (t *tokenizer) scoreByMerges() {
	ranks := make(map[string]int, len(t.tokens))
	for rank, pair := range slices.Backward(t.pairs) {
		ranks[pair[0]+pair[1]] = rank
	}
	for id, token := range t.tokens {
		rank, merged := ranks[token.text]
		if !merged {
			rank = len(t.pairs)
		}
		t.tokens[id].score = float32(-rank)
	}
}

// scoreAsTrained takes the scores of tokenizer.model, if the vocabulary and the order of merges were made from them.
func (t *tokenizer) scoreAsTrained(folder *fields.Folder) {
	trained := &tokenizer{ids: map[string]int{}}
	if !trained.parseModel(folder.Bytes(sentencePieceFile(folder))) || len(trained.tokens) != len(t.tokens) {
		return
	}
	var merged []int
	for id, piece := range trained.tokens {
		if piece.kind == normal && piece.text != t.tokens[id].text {
			return
		}
		if piece.kind == normal && t.tokens[id].score > float32(-len(t.pairs)) {
			merged = append(merged, id)
		}
	}
	slices.SortFunc(merged, func(a, b int) int { return cmp.Compare(t.tokens[b].score, t.tokens[a].score) })
	asTrained := func(a, b int) int { return cmp.Compare(trained.tokens[b].score, trained.tokens[a].score) }
	if !slices.IsSortedFunc(merged, asTrained) {
		return
	}
	for id, piece := range trained.tokens {
		t.tokens[id].score = piece.score
	}
}

// unlistedMerge returns a pair that llama.cpp's SentencePiece would join and tokenizer.json leaves apart, or nil.
// Such a pair is also left in the text of the joined token, so only the tokens need to be tried.
func (t *tokenizer) unlistedMerge() []string {
	ranks := make(map[[2]string]int, len(t.pairs))
	for rank, pair := range slices.Backward(t.pairs) {
		ranks[pair] = rank
	}
	ids := t.idsByText()
	isUnlisted := func(pair [2]string) bool {
		_, listed := ranks[pair]
		return !listed
	}
	for _, token := range t.tokens {
		if token.kind != normal || !slices.ContainsFunc(halvesOf(token.text, ids), isUnlisted) {
			continue
		}
		if pieces := applyMerges(token.text, ranks); len(pieces) == 2 {
			return pieces
		}
	}
	return nil
}

// applyMerges returns the pieces that BPE cuts a word into.
func applyMerges(word string, ranks map[[2]string]int) []string {
	pieces := strings.Split(word, "")
	for {
		best, bestRank := -1, 0
		for i := range len(pieces) - 1 {
			if rank, listed := ranks[[2]string(pieces[i:i+2])]; listed && (best < 0 || rank < bestRank) {
				best, bestRank = i, rank
			}
		}
		if best < 0 {
			return pieces
		}
		pieces = slices.Replace(pieces, best, best+2, pieces[best]+pieces[best+1])
	}
}

// mergesByScore undoes scoreByMerges.
func (t *tokenizer) mergesByScore(ids map[string]int) [][2]string {
	pieces := slices.DeleteFunc(slices.Clone(t.tokens), func(token token) bool { return token.kind != normal })
	slices.SortStableFunc(pieces, func(a, b token) int { return cmp.Compare(b.score, a.score) })
	merges := [][2]string{}
	for _, piece := range pieces {
		merges = append(merges, halvesOf(piece.text, ids)...)
	}
	if len(merges) < 2 || pieces[0].score != pieces[len(pieces)-1].score {
		return merges
	}
	if t.pairs == nil {
		t.Failf("all tokens have the same score, so the order of merges is lost; put the model's tokenizer.json and " +
			"the GGUF in one folder, and convert that")
	}
	return t.pairs
}

// halvesOf returns each way to cut a text into two tokens.
func halvesOf(text string, ids map[string]int) (pairs [][2]string) {
	if len(text) > maxPieceBytes {
		return nil
	}
	for cut := range text {
		if _, known := ids[text[cut:]]; !known || cut == 0 {
			continue
		}
		if _, known := ids[text[:cut]]; known {
			pairs = append(pairs, [2]string{text[:cut], text[cut:]})
		}
	}
	return pairs
}

// maxPieceBytes bounds the work for one token. SentencePiece makes no piece of over 512 characters.
const maxPieceBytes = 2048

func joinMerges(pairs [][2]string) []string {
	lines := make([]string, len(pairs))
	for i, pair := range pairs {
		lines[i] = pair[0] + " " + pair[1]
	}
	return lines
}

// splitMerges reads merges of the form "a b".
func splitMerges(lines []string) (pairs [][2]string) {
	for _, line := range lines {
		left, right, _ := strings.Cut(line, " ")
		pairs = append(pairs, [2]string{left, right})
	}
	return pairs
}
