package tokenizer

import (
	"encoding/binary"
	"fmt"
	"math"
	"regexp"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"ztfs/formats/step/internal/spelling/fields"
)

// The numbers of the fields of sentencepiece_model.proto.
const (
	modelPieces, modelTrainer, modelNormalizer               = 1, 2, 3
	pieceText, pieceScore, pieceKind                         = 1, 2, 3
	trainerType, trainerSuffix, trainerBOS, trainerEOS       = 3, 24, 41, 42
	normalizerCharsMap, normalizerPrefix, normalizerSqueezes = 2, 3, 4
	unigramType, bpeType                                     = 1, 2
)

// eachField calls visit with the number and the value of each field, and reports whether message is sound.
func eachField(message []byte, visit func(number protowire.Number, scalar uint64, data []byte)) bool {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return false
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		switch value := message[tagSize:size]; wireType {
		case protowire.VarintType:
			scalar, _ := protowire.ConsumeVarint(value)
			visit(number, scalar, nil)
		case protowire.Fixed32Type:
			scalar, _ := protowire.ConsumeFixed32(value)
			visit(number, uint64(scalar), nil)
		case protowire.BytesType:
			data, _ := protowire.ConsumeBytes(value)
			visit(number, 0, data)
		}
		message = message[size:]
	}
	return true
}

// parseModel reads tokenizer.model, and reports whether it is a model of SentencePiece that llama.cpp can run.
func (t *tokenizer) parseModel(file []byte) bool {
	t.algorithm, t.spacePrefix, t.squeezeSpaces = unigram, true, true
	t.ids["bos"], t.ids["eos"] = 1, 2
	sound := true
	parts := map[protowire.Number]func(protowire.Number, uint64, []byte){
		modelPieces: t.parsePiece, modelTrainer: t.parseTrainer, modelNormalizer: t.parseNormalizer,
	}
	whole := eachField(file, func(number protowire.Number, _ uint64, data []byte) {
		if sound = sound && len(t.tokens) < maxTokens; sound && number == modelPieces {
			t.tokens = append(t.tokens, token{kind: normal})
		}
		if parse := parts[number]; sound && parse != nil {
			sound = eachField(data, parse)
		}
	})
	return whole && sound && len(t.tokens) > 0 && t.algorithm != ""
}

func (t *tokenizer) parsePiece(number protowire.Number, scalar uint64, data []byte) {
	id := len(t.tokens) - 1
	switch piece := &t.tokens[id]; number {
	case pieceText:
		piece.text = string(data)
	case pieceScore:
		piece.score = math.Float32frombits(uint32(scalar))
	case pieceKind:
		if piece.kind = kind(min(scalar, uint64(singleByte))); piece.kind == unknown {
			t.ids["unk"] = id
		}
	}
}

func (t *tokenizer) parseTrainer(number protowire.Number, scalar uint64, _ []byte) {
	switch number {
	case trainerType:
		t.algorithm = map[uint64]algorithm{unigramType: unigram, bpeType: sentencePiece}[scalar]
	case trainerSuffix:
		if scalar != 0 {
			t.algorithm = ""
		}
	case trainerBOS, trainerEOS:
		role := map[protowire.Number]string{trainerBOS: "bos", trainerEOS: "eos"}[number]
		if t.ids[role] = int(int32(scalar)); t.ids[role] < 0 {
			delete(t.ids, role)
		}
	}
}

func (t *tokenizer) parseNormalizer(number protowire.Number, scalar uint64, data []byte) {
	switch number {
	case normalizerCharsMap:
		t.charsMap = data
	case normalizerPrefix:
		t.spacePrefix = scalar != 0
	case normalizerSqueezes:
		t.squeezeSpaces = scalar != 0
	}
}

// sentencePieceFile returns the name of the folder's SentencePiece model, or "".
func sentencePieceFile(folder *fields.Folder) string {
	for _, name := range []string{"tokenizer.model", "spiece.model"} {
		if folder.Has(name) {
			return name
		}
	}
	return ""
}

func (t *tokenizer) readSentencePiece(folder *fields.Folder, settings *fields.Fields) {
	if name := sentencePieceFile(folder); !t.parseModel(folder.Bytes(name)) {
		t.Failf("%s is not a BPE or Unigram model of SentencePiece; put the model's tokenizer.json beside it", name)
	}
	for _, role := range []string{"bos", "eos"} {
		if settings.Has(role + "_token") {
			delete(t.ids, role)
		}
	}
	// Gemma's class never adds a space, whatever the file says.
	t.spacePrefix = t.class != "Gemma" && settings.Flag("add_prefix_space", t.spacePrefix)
	isT5 := t.class == "T5"
	if isT5 { // Its class adds the sentinels, the last first.
		for i := min(int(settings.NumberOr("extra_ids", 100)), maxTokens) - 1; i >= 0; i-- {
			t.put(len(t.tokens), token{text: fmt.Sprintf("<extra_id_%d>", i), kind: control})
		}
	}
	t.addBOS, t.addEOS = settings.Flag("add_bos_token", !isT5), settings.Flag("add_eos_token", isT5)
}

var bytePiece = regexp.MustCompile(`^<0x[0-9A-F]{2}>$`)

// markBytes finds the pieces that stand for single bytes, which tokenizer.json does not mark.
func (t *tokenizer) markBytes() {
	for id, token := range t.tokens {
		if bytePiece.MatchString(token.text) {
			t.tokens[id].kind = singleByte
		}
	}
}

func (t *tokenizer) hasBytes() bool {
	return slices.ContainsFunc(t.tokens, func(token token) bool { return token.kind == singleByte })
}

// blanksAsSpaces returns a precompiled_charsmap that turns tabs and line breaks into spaces, the only white space
// at which llama.cpp's Unigram splits. It is the size of a double-array trie, the trie, and the replacements.
func blanksAsSpaces() []byte {
	const (
		nodes, leaves   = 256, 512 // where the root's children start, and theirs
		offsetShift     = 10
		hasLeaf, isLeaf = 1 << 8, 1 << 31
	)
	var trie [1024]uint32
	trie[0] = nodes << offsetShift
	for _, blank := range []byte("\t\n\v\f\r") {
		trie[nodes+int(blank)] = (nodes^leaves)<<offsetShift | hasLeaf | uint32(blank)
		trie[leaves+int(blank)] = isLeaf // The rest is the offset of the replacement, which is 0.
	}
	charsMap := binary.LittleEndian.AppendUint32(nil, uint32(4*len(trie)))
	for _, unit := range trie {
		charsMap = binary.LittleEndian.AppendUint32(charsMap, unit)
	}
	return append(charsMap, ' ', 0)
}
