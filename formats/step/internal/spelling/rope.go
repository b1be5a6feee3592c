package spelling

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
)

const (
	thetaKey        = "rope.freq_base"
	scalingKey      = "rope.scaling.type"
	factorKey       = "rope.scaling.factor"
	trainedKey      = "rope.scaling.original_context_length"
	magnitudeKey    = "rope.scaling.attn_factor"
	trainedSetting  = "original_max_position_embeddings"
	partialSetting  = "partial_rotary_factor"
	defaultTheta    = 10_000.0
	maxRotaryLength = 1 << 16
)

// unstatedRope is the default of a family that transformers scales unless config.json says otherwise. It is refused.
var unstatedRope = model.Metadata{{Key: "rope_type", Value: "not stated"}}

// A scaling is a rope_type. Its functions read or write the parameters in transformers' form.
type scaling struct {
	name string
	// aliases are older names for it.
	aliases []string
	// present reports whether the GGUF is scaled in this way.
	present          func(*translation) bool
	toGGUF, toConfig func(t *translation, parameters *fields.Fields)
}

// rope is the rotary embedding of a family that llama.cpp can scale in the given ways.
func rope(scalings ...scaling) setting {
	return setting{
		toGGUF:   func(t *translation) { t.ropeToGGUF(scalings) },
		toConfig: func(t *translation) { t.ropeToConfig(scalings) },
	}
}

// ropeParameters gathers what transformers 4 spreads over config.json, and 5 keeps in rope_parameters.
func (t *translation) ropeParameters() *fields.Fields {
	parameters := t.config.Object("rope_parameters")
	if parameters.Has("full_attention") {
		parameters = parameters.Object("full_attention")
	}
	if older := t.config.Object("rope_scaling"); len(older.Entries) > 0 {
		older.Default("rope_theta", parameters.NumberOr("rope_theta", t.config.NumberOr("rope_theta", defaultTheta)))
		parameters = older
	}
	for _, key := range []string{"rope_theta", partialSetting} {
		parameters.Default(key, t.config.Get(key))
	}
	if t.config.Has(trainedSetting) {
		parameters.Set(trainedSetting, t.config.Get(trainedSetting))
	}
	return parameters
}

func (t *translation) ropeToGGUF(scalings []scaling) {
	parameters := t.ropeParameters()
	t.keys.Set(t.key(thetaKey), parameters.NumberOr("rope_theta", defaultTheta))
	share := parameters.NumberOr(partialSetting, 1)
	if share != 1 && !t.family.partialRotary || share <= 0 || share > 1 {
		t.cannot(parameters, partialSetting, "llama.cpp's %s cannot rotate that share of a head", t.family.architecture)
	}
	t.keys.Set(t.key("rope.dimension_count"), int64(float64(t.rotaryHead())*share))
	if t.checkRotaryPart(); t.Err != nil {
		return
	}

	name := cmp.Or(parameters.Text("rope_type"), parameters.Text("type"), "default")
	parameters.Set("rope_type", name)
	parameters.Ignore(trainedSetting, "max_position_embeddings", sectionsSetting, "mrope_interleaved",
		temperatureSetting)
	names := []string{"default"}
	for _, s := range scalings {
		if s.name == name || slices.Contains(s.aliases, name) {
			s.toGGUF(t, parameters)
			t.nameUnknown(parameters)
			return
		}
		names = append(names, s.name)
	}
	if name == "dynamic" {
		t.Addf("llama.cpp has no dynamic rope_scaling, so it differs from transformers on texts of over %d tokens",
			positions(t))
	} else if name != "default" && name != "mrope" {
		t.cannot(parameters, "rope_type", "llama.cpp's %s has only %s", t.family.architecture,
			strings.Join(names, ", "))
	}
}

func (t *translation) checkRotaryPart() {
	if length := rotaryPart(t); length < 2 || length%2 != 0 || length > min(head(t), maxRotaryLength) {
		t.Failf("RoPE would rotate %d of the %d values of a head, which cannot be; correct the model's settings",
			length, head(t))
	}
}

// ropeToConfig writes the form of transformers 4, which 5 reads too.
func (t *translation) ropeToConfig(scalings []scaling) {
	t.config.Set("rope_theta", t.theta())
	if t.checkRotaryPart(); t.Err != nil {
		return
	}
	if t.family.partialRotary || rotaryPart(t) != t.rotaryHead() {
		if !t.family.partialRotary {
			t.cannot(t.keys, t.key("rope.dimension_count"), "transformers' %s rotates all %d values of a head",
				t.family.modelType, head(t))
		}
		share := float64(rotaryPart(t)) / float64(head(t))
		if int64(float64(head(t))*share) < rotaryPart(t) { // transformers rounds down.
			share = math.Nextafter(share, 1)
		}
		t.config.Set(partialSetting, share)
	}
	t.keys.Ignore(t.key("rope.scaling.finetuned"), t.key(trainedKey))

	found := slices.DeleteFunc(slices.Clone(scalings), func(s scaling) bool { return !s.present(t) })
	stated := t.statedScaling()
	switch {
	case len(found) > 1 || stated != "none" && (len(found) == 0 || found[0].name != stated):
		if !t.checking {
			t.Failf("transformers' %s cannot scale RoPE as this model does (%s, with its other keys and tensors)",
				t.family.modelType, stated)
		}
	case len(found) == 1:
		parameters := fields.New("rope_scaling", nil, t.Report)
		parameters.Set("rope_type", found[0].name)
		found[0].toConfig(t, parameters)
		t.config.Set("rope_scaling", parameters.Entries)
	case t.family.defaults["rope_parameters"] != nil:
		t.addRopeParameter("rope_type", "default")
	}
}

// addRopeParameter adds to what ropeToConfig has written.
func (t *translation) addRopeParameter(key string, value any) {
	parameters := t.config.Object("rope_scaling")
	parameters.Default("rope_type", "default")
	parameters.Set(key, value)
	t.config.Set("rope_scaling", parameters.Entries)
}

func (t *translation) rotaryHead() int64 {
	if t.family.rotaryHead != nil {
		return t.family.rotaryHead(t)
	}
	return head(t)
}

// splitRope rewrites the config's RoPE in the form that has parameters for each type of layer.
func (t *translation) splitRope(localTheta float64) {
	t.addRopeParameter("rope_theta", t.theta())
	local := model.Metadata{{Key: "rope_type", Value: "default"}, {Key: "rope_theta", Value: localTheta}}
	t.config.Set("rope_parameters", model.Metadata{
		{Key: fullLayer, Value: t.config.Get("rope_scaling")}, {Key: slidingLayer, Value: local},
	})
	t.config.Entries = t.config.Entries.Without("rope_scaling", "rope_theta")
}

const sectionsSetting, temperatureSetting = "mrope_section", "llama_4_scaling_beta"

// ropeSections shares a head out among time, height and width. On text alone that changes nothing.
func ropeSections(usual ...int64) setting {
	const key = "rope.dimension_sections"
	return setting{
		toGGUF: func(t *translation) {
			sections := t.ropeParameters().Counts(sectionsSetting)
			if len(sections) == 0 {
				sections = usual
			}
			padded := slices.Concat(sections, make([]int64, 4))[:4]
			t.keys.Entries = t.keys.Entries.With(model.Entry{Key: t.key(key), Value: fields.List(padded),
				Type: model.ArrayOf("int32")})
		},
		toConfig: func(t *translation) {
			if sections := t.keys.Counts(t.key(key)); len(sections) >= 3 && t.family.returnsAs == "" {
				t.addRopeParameter(sectionsSetting, fields.List(sections[:3]))
			}
		},
	}
}

func (t *translation) theta() float64 { return t.keys.NumberOr(t.key(thetaKey), defaultTheta) }

// scalingFactor reads the present key, or the first GGUFs'. 0 means 1.
func (t *translation) scalingFactor() float64 {
	return cmp.Or(t.keys.NumberOr(t.key(factorKey), t.keys.NumberOr(t.key("rope.scale_linear"), 0)), 1)
}

// statedScaling returns the scaling that the keys ask for. A factor alone is linear.
func (t *translation) statedScaling() string {
	stated := cmp.Or(t.keys.Text(t.key(scalingKey)), "linear")
	if t.scalingFactor() == 1 && stated != "longrope" {
		return "none"
	}
	return stated
}

var linear = scaling{
	name:    "linear",
	present: func(t *translation) bool { return t.statedScaling() == "linear" },
	toGGUF: func(t *translation, parameters *fields.Fields) {
		t.keys.Set(t.key(scalingKey), "linear")
		t.keys.Set(t.key(factorKey), parameters.Number("factor"))
	},
	toConfig: func(t *translation, parameters *fields.Fields) { parameters.Set("factor", t.scalingFactor()) },
}
