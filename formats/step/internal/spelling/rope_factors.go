package spelling

import (
	"encoding/binary"
	"math"
	"slices"

	"ztfs/convert"
	"ztfs/formats/model"
	"ztfs/formats/step/internal/spelling/fields"
	"ztfs/mmapio"
)

// The scalings in this file slow each frequency by its own factor. GGUF holds the factors as tensors.

const (
	bandFactors  = "rope_freqs.weight"
	longFactors  = "rope_factors_long.weight"
	shortFactors = "rope_factors_short.weight"
)

func (t *translation) addFactors(name string, factors []float64) {
	var data []byte
	for _, factor := range factors {
		data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(factor)))
	}
	t.result = append(t.result, model.NewTensor(name, convert.Float32, []int64{int64(len(factors))},
		mmapio.Bytes(data)))
}

// takeFactors reads a few hundred bytes of tensor data, which config.json cannot be written without.
func (t *translation) takeFactors(name string) []float64 {
	factors := make([]float64, rotaryPart(t)/2)
	tensor := t.take(name, []int64{int64(len(factors))})
	if tensor == nil {
		t.Failf("the model has no tensor %q, which its RoPE needs", name)
		return factors
	}
	if t.checking {
		return slices.Repeat([]float64{1}, len(factors))
	}
	data, err := mmapio.ReadAll(tensor.Data())
	if err != nil {
		t.Failf("tensor %q: %w", name, err)
		return factors
	}
	convert.Widen(tensor.DType(), factors, data)
	for i, factor := range factors {
		if factors[i] = fields.Decimal(float32(factor)); !(factor > 0) || math.IsInf(factor, 0) {
			t.Failf("tensor %q holds %g, but a factor of RoPE must be positive", name, factor)
		}
	}
	return factors
}

// bands is Llama 3's scaling. A frequency that turns fewer than low times in the trained
// context is slowed by factor, one that turns more than high times is kept, and those between are blended.
type bands struct{ factor, low, high, context float64 }

// turns returns how often each pair of a head turns from one token to the next, fastest first.
func (t *translation) turns() []float64 {
	turns, theta := make([]float64, rotaryPart(t)/2), t.theta()
	for i := range turns {
		turns[i] = math.Pow(theta, -float64(i)/float64(len(turns))) / (2 * math.Pi)
	}
	return turns
}

func (b bands) factors(turns []float64) []float64 {
	factors := make([]float64, len(turns))
	for i, turn := range turns {
		kept := 0.0
		if total := turn * b.context; total > b.low {
			kept = min((total-b.low)/(b.high-b.low), 1)
		}
		factors[i] = 1 / (kept + (1-kept)/b.factor)
	}
	return factors
}

// fitBands finds bands that give the factors. Many do, so it first tries those of Meta's models.
func fitBands(turns, factors []float64) (bands, bool) {
	fits := func(b bands) bool {
		return slices.EqualFunc(b.factors(turns), factors,
			func(got, want float64) bool { return math.Abs(got/want-1) < 1e-4 })
	}
	factor := factors[len(factors)-1]
	for _, context := range []float64{8192, 4096, 16384, 2048, 32768, 1024, 512, 256, 128, 64, 32, 1} {
		if b := (bands{factor, 1, 4, context}); fits(b) {
			return b, true
		}
	}
	// Between the bands, the share that is kept is a line over the turns. Two neighbours lie on it.
	kept := func(i int) float64 { return (1/factors[i] - 1/factor) / (1 - 1/factor) }
	for i := 1; i < len(factors); i++ {
		slope := (kept(i-1) - kept(i)) / (turns[i-1] - turns[i])
		if !(slope > 0) {
			continue
		}
		low := turns[i] - kept(i)/slope
		context := max(math.Round(1/low), 1)
		if b := (bands{factor, low * context, (low + 1/slope) * context, context}); low > 0 &&
			context <= math.MaxInt32 && fits(b) {
			return b, true
		}
	}
	return bands{}, false
}

var llama3 = scaling{
	name:    "llama3",
	present: func(t *translation) bool { return t.source[bandFactors] != nil },
	toGGUF: func(t *translation, parameters *fields.Fields) {
		b := bands{
			factor: parameters.Number("factor"), low: parameters.Number("low_freq_factor"),
			high:    parameters.Number("high_freq_factor"),
			context: float64(parameters.CountOr(trainedSetting, positions(t))),
		}
		if b.factor <= 0 || b.high < b.low {
			parameters.Refuse("factor", "it must be positive, and high_freq_factor no less than low_freq_factor")
		}
		t.addFactors(bandFactors, b.factors(t.turns()))
	},
	toConfig: func(t *translation, parameters *fields.Fields) {
		b, ok := fitBands(t.turns(), t.takeFactors(bandFactors))
		if !ok {
			t.Failf("tensor %q is not what any llama3 rope_scaling gives, so transformers cannot express it",
				bandFactors)
		}
		parameters.Set("factor", b.factor)
		parameters.Set("low_freq_factor", b.low)
		parameters.Set("high_freq_factor", b.high)
		parameters.Set(trainedSetting, int64(b.context))
	},
}

// longRope is Phi-3's scaling, with factors for short texts and for long ones.
var longRope = scaling{
	name: "longrope", aliases: []string{"su", "yarn"},
	present: func(t *translation) bool { return t.source[longFactors] != nil },
	toGGUF: func(t *translation, parameters *fields.Fields) {
		for _, list := range [][2]string{{"long_factor", longFactors}, {"short_factor", shortFactors}} {
			factors := parameters.Numbers(list[0])
			if want := rotaryPart(t) / 2; int64(len(factors)) != want {
				parameters.Refuse(list[0], "needs %d numbers", want)
			}
			t.addFactors(list[1], factors)
		}
		t.keys.Set(t.key(magnitudeKey), t.longRopeMagnitude(parameters))
	},
	toConfig: func(t *translation, parameters *fields.Fields) {
		// Phi-3's config in transformers 4 takes only the older key.
		parameters.Entries = model.Metadata{{Key: "type", Value: "longrope"}}
		parameters.Set("long_factor", t.takeFactors(longFactors))
		parameters.Set("short_factor", t.takeFactors(shortFactors))
		usual := t.longRopeMagnitude(parameters)
		if magnitude := t.keys.NumberOr(t.key(magnitudeKey), 1); math.Abs(magnitude/usual-1) > 1e-6 {
			parameters.Set("attention_factor", magnitude)
		}
	},
}

// longRopeMagnitude returns what transformers multiplies the rotated values by.
func (t *translation) longRopeMagnitude(parameters *fields.Fields) float64 {
	trained := float64(countOr(trainedKey, positions)(t))
	if trained < float64(positions(t)) {
		t.Addf("llama.cpp takes longrope's long factors if its context size (-c) is over %.0f, and transformers "+
			"only if the text is", trained)
	}
	stretch := max(parameters.NumberOr("factor", float64(positions(t))/trained), 1)
	return parameters.NumberOr("attention_factor", math.Sqrt(1+math.Log(stretch)/math.Log(max(trained, 2))))
}
