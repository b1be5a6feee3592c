package spelling

import (
	"cmp"
	"math"

	"ztfs/formats/step/internal/spelling/fields"
)

const truncateKey = "rope.scaling.yarn_truncate"

// yarnMagnitude is what the rotated values are multiplied by. Both runtimes take a weight of 1 by default.
func yarnMagnitude(factor, weight float64) float64 { return 1 + 0.1*weight*math.Log(max(factor, 1)) }

var yarn = scaling{
	name:    "yarn",
	present: func(t *translation) bool { return t.statedScaling() == "yarn" },
	toGGUF: func(t *translation, parameters *fields.Fields) {
		factor := t.yarnToGGUF(parameters)
		usual := yarnMagnitude(factor, 1)
		magnitude := usual
		if one, all := parameters.NumberOr("mscale", 0), parameters.NumberOr("mscale_all_dim", 0); one != 0 &&
			all != 0 {
			magnitude = yarnMagnitude(factor, one) / yarnMagnitude(factor, all)
		}
		if magnitude = parameters.NumberOr("attention_factor", magnitude); magnitude != usual {
			t.keys.Set(t.key(magnitudeKey), magnitude/usual)
		}
	},
	toConfig: func(t *translation, parameters *fields.Fields) {
		t.yarnToConfig(parameters)
		if key := t.key(magnitudeKey); t.keys.Has(key) {
			parameters.Set("attention_factor", t.keys.Number(key)*yarnMagnitude(t.scalingFactor(), 1))
		}
	},
}

// yarnBetas are the bounds of the blended frequencies, which llama.cpp takes from its command line.
var yarnBetas = []struct {
	name  string
	usual float64
}{{"beta_fast", 32}, {"beta_slow", 1}}

// yarnToGGUF writes all but the magnitude, and returns the factor.
func (t *translation) yarnToGGUF(parameters *fields.Fields) float64 {
	trained := parameters.CountOr(trainedSetting, positions(t))
	factor := parameters.NumberOr("factor", float64(positions(t))/float64(trained))
	t.keys.Set(t.key(scalingKey), "yarn")
	t.keys.Set(t.key(factorKey), factor)
	t.keys.Set(t.key(trainedKey), trained)
	for _, beta := range yarnBetas {
		if cmp.Or(parameters.NumberOr(beta.name, 0), beta.usual) != beta.usual {
			t.cannot(parameters, beta.name, "llama.cpp's yarn runs with %g", beta.usual)
		}
	}
	if !parameters.Flag("truncate", true) {
		t.keys.Set(t.key(truncateKey), false)
		t.Addf("a llama.cpp that does not read %s rounds the bounds of yarn, which shifts a few frequencies",
			truncateKey)
	}
	return factor
}

func (t *translation) yarnToConfig(parameters *fields.Fields) {
	parameters.Set("factor", t.scalingFactor())
	parameters.Set(trainedSetting, countOr(trainedKey, positions)(t))
	if !t.keys.Flag(t.key(truncateKey), true) {
		parameters.Set("truncate", false)
	}
	// llama.cpp's converter keeps these, but llama.cpp runs the model without them.
	t.keys.Ignore(t.key("rope.scaling.yarn_attn_factor"), t.key("rope.scaling.yarn_ext_factor"))
	for _, beta := range yarnBetas {
		key := t.key("rope.scaling.yarn_" + beta.name)
		if t.keys.NumberOr(key, beta.usual) != beta.usual && !parameters.Has(beta.name) {
			t.Addf("llama.cpp does not read %s, so it is left out", key)
		}
	}
}

const logMultiplierKey = "rope.scaling.yarn_log_multiplier"

// mistralYarn is yarn for the one architecture that reads more of its keys.
var mistralYarn = scaling{
	name: "yarn", present: yarn.present, toGGUF: yarn.toGGUF,
	toConfig: func(t *translation, parameters *fields.Fields) {
		for _, beta := range yarnBetas {
			parameters.Set(beta.name, t.keys.NumberOr(t.key("rope.scaling.yarn_"+beta.name), beta.usual))
		}
		t.yarnToConfig(parameters)
		factor, weight := t.scalingFactor(), t.keys.NumberOr(t.key(logMultiplierKey), 0)
		magnitude := yarnMagnitude(factor, 1) / yarnMagnitude(factor, weight)
		parameters.Set("attention_factor", magnitude*t.keys.NumberOr(t.key(magnitudeKey), 1))
	},
}

// deepseekYarn leaves the rotated values alone, and scales the whole score instead.
var deepseekYarn = scaling{
	name: "yarn", present: yarn.present,
	toGGUF: func(t *translation, parameters *fields.Fields) {
		t.yarnToGGUF(parameters)
		weight := parameters.NumberOr("mscale_all_dim", 0)
		if weight == 0 || weight != parameters.NumberOr("mscale", 0) ||
			parameters.NumberOr("attention_factor", 1) != 1 {
			t.cannot(parameters, "mscale_all_dim", "llama.cpp needs it set, and equal to mscale, with no "+
				"attention_factor")
		}
		t.keys.Set(t.key(logMultiplierKey), 0.1*weight)
	},
	toConfig: func(t *translation, parameters *fields.Fields) {
		t.yarnToConfig(parameters)
		weight := fields.Decimal(float32(10 * t.keys.NumberOr(t.key(logMultiplierKey), 0)))
		if weight == 0 {
			t.cannot(t.keys, t.key(logMultiplierKey), "transformers scales attention as llama.cpp does only if it "+
				"is set")
		}
		parameters.Set("mscale", weight)
		parameters.Set("mscale_all_dim", weight)
	},
}
