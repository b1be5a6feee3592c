package merge

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ztfs/formats/model"
)

// taskClasses gives the end of the name of transformers' class, for PEFT's tasks that add a head.
var taskClasses = map[string]string{
	"SEQ_CLS":      "ForSequenceClassification",
	"TOKEN_CLS":    "ForTokenClassification",
	"QUESTION_ANS": "ForQuestionAnswering",
}

var (
	taskHead = regexp.MustCompile(`^(score|classifier|pre_classifier|classification_head|qa_outputs)\.`)
	// labelLayer matches the weight that has a row for each label.
	labelLayer = regexp.MustCompile(`^(score|classifier|classifier\.out_proj|classification_head\.out_proj)\.weight$`)
	// pretrainingHead matches the layers that a task's head takes the place of.
	pretrainingHead = regexp.MustCompile(`^(lm_head|cls|embed_out|vocab_transform|vocab_layer_norm|vocab_projector)\.`)
	classEnd        = regexp.MustCompile(`(For[A-Z]\w*|LMHeadModel|Model)$`)
)

// takeTaskHead gives the model the classifier that an adapter was trained with, if it has none of that shape.
func (b *base) takeTaskHead(a *adapter) error {
	var layers []*module
	isNew := false
	for _, m := range a.modules {
		if m.saved != nil && taskHead.MatchString(m.path) {
			layers = append(layers, m)
			old := b.tensors[m.path]
			isNew = isNew || old == nil || !slices.Equal(old.Shape, m.saved.Shape)
		}
	}
	if !isNew || slices.ContainsFunc(b.Dropped, taskHead.MatchString) {
		return nil
	}
	if len(b.changes[layers[0].path]) > 0 {
		return fmt.Errorf("an earlier adapter has another %q; merge one of them", layers[0].path)
	}
	class := b.classFor(a)
	if class == "" && b.config != nil {
		return fmt.Errorf("it has a new head, %q, and does not say for which class; set the task_type in its %s",
			layers[0].path, peftConfigName)
	}

	var kept []*model.Tensor
	var replaced []string
	for _, t := range b.Tensors {
		if pretrainingHead.MatchString(t.Name) || taskHead.MatchString(t.Name) {
			replaced = append(replaced, t.Name)
			delete(b.tensors, t.Name)
		} else {
			kept = append(kept, t)
		}
	}
	b.env.Notices.AddAbout("the adapter's own head takes the place of: %s", replaced...)
	b.Model = b.WithTensors(kept)
	b.head.Stored, b.head.Unused = false, true
	b.set("architectures", []any{class})
	for _, m := range layers {
		b.add(b.inModelsType(copyNamed(m.saved, m.path)))
		if labelLayer.MatchString(m.path) && len(m.saved.Shape) == 2 && m.saved.Size() > 0 {
			b.setLabels(m.saved.Shape[0])
		}
	}
	return nil
}

// classFor returns the class of transformers that the adapter was trained in, or "".
func (b *base) classFor(a *adapter) string {
	var byTask string
	if end := taskClasses[a.config.settings.Text("task_type")]; end != "" && b.config.Class() != "" {
		byTask = classEnd.ReplaceAllString(b.config.Class(), end)
		if b.config.Text("model_type") == "gemma3_text" {
			byTask = strings.Replace(byTask, "Gemma3For", "Gemma3TextFor", 1)
		}
	}
	return cmp.Or(a.config.settings.Object("auto_mapping").Text("base_model_class"), byTask)
}

// inModelsType converts a new tensor to the type of the embedding, since PEFT trains heads in float32.
func (b *base) inModelsType(t *model.Tensor) *model.Tensor {
	embedding := b.tensors[b.head.Embedding]
	if embedding == nil || !isWideFloat(embedding) || !isWideFloat(t) {
		return t
	}
	typed := model.NewTensor(t.Name, embedding.DType(), t.Shape, t.Data())
	return withValues(typed, t.DType(), t.Data(), nil, b.env)
}

// setLabels names the labels as transformers does by default. An adapter does not record their names.
func (b *base) setLabels(count int64) {
	var byID, byName model.Metadata
	for id := range count {
		number := strconv.FormatInt(id, 10)
		byID = append(byID, model.Entry{Key: number, Value: "LABEL_" + number})
		byName = append(byName, model.Entry{Key: "LABEL_" + number, Value: id})
	}
	b.set("id2label", byID)
	b.set("label2id", byName)
	b.set("num_labels", model.Absent{})
}
