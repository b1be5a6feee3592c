package tokenizer

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"ztfs/formats/step/internal/spelling/fields"
)

// pipeline is tokenizer.json.
type pipeline struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *stage
	PreTokenizer  *stage `json:"pre_tokenizer"`
	PostProcessor *stage `json:"post_processor"`
	Model         struct {
		Type          string
		Vocab, Merges json.RawMessage
		Dropout       float64
		UnknownToken  string `json:"unk_token"`
		UnknownID     *int   `json:"unk_id"`
		Prefix        string `json:"continuing_subword_prefix"`
		Suffix        string `json:"end_of_word_suffix"`
		IgnoreMerges  bool   `json:"ignore_merges"`
	}
}

// stage has the fields of every normalizer, pre-tokenizer and post-processor that ztfs knows.
type stage struct {
	Type                                   string
	Normalizers, Pretokenizers, Processors []*stage
	Pattern                                struct{ Regex, String string }
	Behavior, Content                      string
	Prepend, Replacement                   string
	Invert, Lowercase                      bool
	Split                                  *bool
	IndividualDigits                       bool   `json:"individual_digits"`
	AddPrefixSpace                         *bool  `json:"add_prefix_space"`
	UseRegex                               *bool  `json:"use_regex"`
	PrependScheme                          string `json:"prepend_scheme"`
	CharsMap                               []byte `json:"precompiled_charsmap"`
	StripAccents                           *bool  `json:"strip_accents"`
	CleanText                              bool   `json:"clean_text"`
	HandleChinese                          bool   `json:"handle_chinese_chars"`
	CLS, SEP                               []any
	Single, Pair                           []struct{ SpecialToken *struct{ ID string } }
	SpecialTokens                          map[string]struct{ IDs []int } `json:"special_tokens"`
}

// flatten returns the stages of nested sequences in order.
func (s *stage) flatten() (stages []*stage) {
	if s == nil {
		return nil
	}
	if s.Type != "Sequence" {
		return []*stage{s}
	}
	for _, inner := range slices.Concat(s.Normalizers, s.Pretokenizers, s.Processors) {
		stages = append(stages, inner.flatten()...)
	}
	return stages
}

func orElse(flag *bool, otherwise bool) bool {
	if flag == nil {
		return otherwise
	}
	return *flag
}

func (t *tokenizer) refuse(role string, s *stage) {
	t.Failf("tokenizer.json: llama.cpp has nothing like its %s %s", role,
		strings.TrimSpace(s.Type+" "+s.Pattern.Regex+s.Pattern.String))
}

func (t *tokenizer) readPipeline(folder *fields.Folder, settings *fields.Fields) []addedToken {
	var p pipeline
	if folder.Decode("tokenizer.json", &p); t.Err != nil {
		return nil
	}
	m := &p.Model
	if m.Type == "" { // The oldest files leave it out.
		switch {
		case m.Merges != nil:
			m.Type = "BPE"
		case m.Prefix != "":
			m.Type = "WordPiece"
		default:
			m.Type = "Unigram"
		}
	}
	isByteLevel := func(s *stage) bool { return s.Type == "ByteLevel" }
	switch {
	case m.Type == "WordPiece" && m.Prefix == "##":
		t.readWordPiecePipeline(&p)
	case m.Prefix != "" || m.Suffix != "" || m.Dropout != 0:
		t.Failf("tokenizer.json: llama.cpp has no %s with this continuing_subword_prefix, end_of_word_suffix or "+
			"dropout", m.Type)
	case m.Type == "BPE" && slices.ContainsFunc(p.PreTokenizer.flatten(), isByteLevel):
		t.readByteLevelPipeline(&p)
	case m.Type == "BPE" || m.Type == "Unigram":
		t.readSentencePiecePipeline(&p, folder)
	default:
		t.Failf("tokenizer.json: its model is %s, but ztfs knows BPE, Unigram and WordPiece", m.Type)
	}
	if id := t.find(m.UnknownToken); id >= 0 && m.UnknownToken != "" {
		t.ids["unk"], t.tokens[id].kind = id, unknown
	}
	for _, s := range p.PostProcessor.flatten() {
		t.readPostProcessor(s)
	}
	t.overridePipeline(settings)
	return p.AddedTokens
}

func (t *tokenizer) decode(part string, text json.RawMessage, value any) {
	if err := json.Unmarshal(text, value); err != nil {
		t.Failf("tokenizer.json: its %s: %w; get the file again", part, err)
	}
}

func (t *tokenizer) readVocabulary(p *pipeline) {
	var ids map[string]int
	t.decode("vocab", p.Model.Vocab, &ids)
	t.putAll(ids)
}

var listOfLists = regexp.MustCompile(`^\[\s*\[`)

// mergesOf reads both forms of merges: "a b", and ["a", "b"].
func (t *tokenizer) mergesOf(p *pipeline) (pairs [][2]string) {
	text := p.Model.Merges
	if listOfLists.Match(text) {
		t.decode("merges", text, &pairs)
		return pairs
	}
	var lines []string
	t.decode("merges", text, &lines)
	return splitMerges(lines)
}

// readPostProcessor finds the tokens that go around a text. llama.cpp can put one at each end.
func (t *tokenizer) readPostProcessor(s *stage) {
	var before, after []int
	switch s.Type {
	case "ByteLevel":
	case "BertProcessing", "RobertaProcessing":
		before, after = idOfPair(s.CLS), idOfPair(s.SEP)
		t.addSEP = s.Type == "RobertaProcessing"
	case "TemplateProcessing":
		// RoBERTa's pair is <s> A </s> </s> B </s>.
		t.addSEP = len(s.Single) == 3 && len(s.Pair) == 6 && reflect.DeepEqual(s.Pair[2], s.Pair[3])
		side := &before
		for _, piece := range s.Single {
			if piece.SpecialToken == nil {
				side = &after
			} else {
				*side = append(*side, s.SpecialTokens[piece.SpecialToken.ID].IDs...)
			}
		}
	default:
		t.refuse("post-processor", s)
	}
	isNegative := func(id int) bool { return id < 0 }
	if len(before) > 1 || len(after) > 1 || slices.ContainsFunc(slices.Concat(before, after), isNegative) {
		t.Failf("tokenizer.json: its post-processor puts the ids %v before a text and %v after it, but llama.cpp can "+
			"put one at each end", before, after)
		return
	}
	if len(before) == 1 {
		t.addBOS, t.ids["bos"] = true, before[0]
	}
	if len(after) == 1 {
		t.addEOS, t.ids["eos"] = true, after[0]
		if t.addSEP {
			t.ids["sep"] = after[0]
		}
	}
}

// idOfPair reads ["[CLS]", 101].
func idOfPair(pair []any) []int {
	if len(pair) == 2 {
		if id, ok := pair[1].(float64); ok {
			return []int{int(id)}
		}
	}
	return nil
}
