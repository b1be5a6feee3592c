package spelling

import (
	"regexp"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

// harmless matches the keys of config.json that change no output of a model that runs on text.
var harmless = regexp.MustCompile(`^(` + strings.Join([]string{
	// What wrote the file, and how to load it.
	`_.*`, `architectures`, `model_type`, `auto_map`, `(torch_)?dtype`, `.*_version`, `unsloth_.*`, `use_cache`,
	`cache_implementation`, `(attn|experts)_implementation`, `torchscript`, `use_bfloat16`, `tf_legacy_loss`,
	`transformers\.js_config`, `return_dict.*`, `output_.*`, `chunk_size_feed_forward`, `is_llama_config`,
	// Training.
	`.*dropout.*`, `.*pdrop`, `initializer_.*`, `pretraining_tp`, `gradient_checkpointing`, `.*aux_loss.*`,
	`router_jitter_noise`, `finetuning_task`, `problem_type`, `id2label`, `label2id`, `summary_.*`,
	// Generation, for which transformers reads generation_config.json, and the tokenizer.
	`task_specific_params`, `(max|min)_length`, `do_sample`, `temperature`, `top_[kp]`, `typical_p`, `.*_penalty`,
	`num_(beams|beam_groups|return_sequences)`, `early_stopping`, `.*no_repeat_ngram_size`, `bad_words_ids`,
	`.*suppress_tokens`, `remove_invalid_values`, `prefix`, `tokenizer_class`, `.*_token_(id|index)`,
	model.TieKey, `text_config`, `num_nextn_predict_layers`, `num_mtp_layers`, `(bos|eos|pad|mask)_token`,
}, "|") + `)$`)

// nameUnknown tells of the keys that no setting has asked for. transformers passes over such keys too,
// but a later release or a model's own code may not.
func (t *translation) nameUnknown(f *fields.Fields) {
	var unknown []string
	for _, entry := range f.Unused() {
		_, isDefault := t.family.defaults[entry.Key]
		if entry.Value != nil && entry.Value != false && !isDefault && !harmless.MatchString(entry.Key) {
			unknown = append(unknown, entry.Key)
		}
	}
	t.AddAbout("ztfs knows no use that transformers makes of these keys of config.json, so they are left out: %s",
		unknown...)
}

// storageKeys describe the GGUF, and not the model.
var storageKeys = []string{"general.type", "general.file_type", "general.quantization_version", "general.alignment"}

// remainingKeys returns the metadata that no setting has taken, such as the name and the licence.
func (t *translation) remainingKeys() model.Metadata {
	var remaining model.Metadata
	for _, entry := range t.keys.Unused().Without(storageKeys...) {
		switch {
		case !strings.HasPrefix(entry.Key, t.key("")):
			remaining = append(remaining, entry)
		case entry.Value != int64(0): // Converters write 0 for the size of a part that the model lacks.
			t.keys.Refuse(entry.Key, "ztfs knows no such setting of transformers' %s; "+
				"if it does not matter, remove it with `ztfs meta rm`", t.family.modelType)
		}
	}
	return remaining.With(model.Entry{Key: "format", Value: "pt"})
}
