package tokenizer

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

func (t *tokenizer) readByteLevelPipeline(p *pipeline) {
	t.algorithm = byteLevel
	for _, s := range p.Normalizer.flatten() {
		t.nfc = true
		if s.Type != "NFC" {
			t.refuse("normalizer", s)
		}
	}
	var patterns []string
	stages := p.PreTokenizer.flatten()
	// A known pattern that stands alone before ByteLevel matches all text, so "Removed" with invert only isolates.
	isolates := func(s *stage) bool {
		return s.Behavior == "Isolated" || s.Behavior == "Removed" && s.Invert && len(stages) == 2
	}
	for _, s := range stages {
		switch {
		case s.Type == "Digits" && s.IndividualDigits:
			patterns = append(patterns, digitPattern)
		case s.Type == "Digits":
			patterns = append(patterns, numberPattern)
		case s.Type == "Split" && s.Pattern.Regex != "" && isolates(s):
			patterns = append(patterns, respell.Replace(s.Pattern.Regex))
		case s.Type != "ByteLevel":
			t.refuse("pre-tokenizer", s)
		default:
			t.spacePrefix = orElse(s.AddPrefixSpace, true)
			if orElse(s.UseRegex, true) {
				patterns = append(patterns, gpt2Pattern)
			}
		}
	}
	t.readVocabulary(p)
	t.merges = joinMerges(t.mergesOf(p))
	t.splitter = splitterOf(patterns, p.Model.IgnoreMerges)
	i := slices.Index(patterns, digitPattern)
	if t.splitter == nil && i >= 0 && !slices.ContainsFunc(t.merges, joinsDigits.MatchString) {
		// Digits that no merge joins need not be cut apart, and llama.cpp does not for DeepSeek.
		grouped := slices.Concat(patterns[:i], []string{numberPattern}, patterns[i+1:])
		t.splitter = splitterOf(grouped, p.Model.IgnoreMerges)
	}
	if t.splitter == nil {
		t.Failf("tokenizer.json: its pre-tokenizer, which splits by `%s`, is none of those that ztfs knows: %s",
			strings.Join(patterns, "` and `"), splitterNames())
		return
	}
	if t.splitter.wholeWords != p.Model.IgnoreMerges {
		t.Addf("llama.cpp's %s pre-tokenizer sets ignore_merges to %t, unlike tokenizer.json, so rare words may get "+
			"other ids",
			t.splitter.names[0], t.splitter.wholeWords)
	}
}

var joinsDigits = regexp.MustCompile(`\d \d`)

func (t *tokenizer) readWordPiecePipeline(p *pipeline) {
	t.algorithm = wordPiece
	for _, s := range p.Normalizer.flatten() {
		switch {
		case s.Type == "BertNormalizer" && s.CleanText && s.HandleChinese:
			t.lowercase, t.stripAccents = s.Lowercase, orElse(s.StripAccents, s.Lowercase)
		case s.Type == "Lowercase":
			t.lowercase = true
		case s.Type == "StripAccents":
			t.stripAccents = true
		case s.Type != "NFD":
			t.refuse("normalizer", s)
		}
	}
	s := cmp.Or(p.PreTokenizer, &stage{Type: "null"})
	if len(s.flatten()) != 1 || s.flatten()[0].Type != "BertPreTokenizer" {
		t.refuse("pre-tokenizer", s)
	}
	t.readVocabulary(p)
}

func (t *tokenizer) readSentencePiecePipeline(p *pipeline, folder *fields.Folder) {
	isUnigram, marksSpaces := p.Model.Type == "Unigram", false
	for _, s := range p.Normalizer.flatten() {
		switch {
		case s.Type == "Prepend" && s.Prepend == space:
			t.spacePrefix = true
		case s.Type == "Replace" && s.Pattern.String == " " && s.Content == space:
			marksSpaces = true
		case s.Type == "Precompiled":
			t.charsMap = s.CharsMap
		case s.Type == "Strip" || s.Type == "Replace" && s.Pattern.Regex == " {2,}":
			t.squeezeSpaces = true
		default:
			t.refuse("normalizer", s)
		}
	}
	splitsWords := false
	for _, s := range p.PreTokenizer.flatten() {
		switch {
		case s.Type == "Metaspace" && s.Replacement == space:
			marksSpaces, splitsWords = true, orElse(s.Split, true)
			if s.PrependScheme != "never" && orElse(s.AddPrefixSpace, true) {
				t.spacePrefix, t.prependScheme = true, cmp.Or(s.PrependScheme, "always")
			}
		case s.Type == "WhitespaceSplit" && isUnigram:
			t.squeezeSpaces = true
			if len(t.charsMap) == 0 {
				t.charsMap = blanksAsSpaces()
			}
		case s.Type == "Split" && s.Pattern.String == " " && marksSpaces: // Gemma's, which finds no space left.
		default:
			t.refuse("pre-tokenizer", s)
		}
	}
	if !marksSpaces {
		t.Failf("tokenizer.json: its pre-tokenizer is neither ByteLevel nor Metaspace, "+
			"and llama.cpp has no other %s", p.Model.Type)
	}
	if isUnigram {
		t.readUnigrams(p)
	} else {
		t.algorithm = sentencePiece
		t.readVocabulary(p)
		t.pairs = t.mergesOf(p)
		t.scoreByMerges()
		t.scoreAsTrained(folder)
	}
	spansWords := func(token token) bool { return strings.LastIndex(token.text, space) > 0 }
	if splitsWords && slices.ContainsFunc(t.tokens, spansWords) {
		t.Addf("llama.cpp does not split at spaces as this Metaspace does, so runs of spaces may get other ids")
	}
	t.markBytes()
}

func (t *tokenizer) readUnigrams(p *pipeline) {
	t.algorithm = unigram
	var pieces [][2]any
	t.decode("vocab", p.Model.Vocab, &pieces)
	for id, piece := range pieces {
		text, isText := piece[0].(string)
		score, isNumber := piece[1].(float64)
		if !isText || !isNumber {
			t.Failf("tokenizer.json: entry %d of its vocab is not a piece and a score; get the file again", id)
		}
		t.put(id, token{text: text, score: float32(score), kind: normal})
	}
	if id := p.Model.UnknownID; id != nil && *id >= 0 && *id < len(t.tokens) {
		p.Model.UnknownToken = t.tokens[*id].text
	}
}
