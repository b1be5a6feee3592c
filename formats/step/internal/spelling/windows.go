package spelling

import "slices"

const (
	windowKey        = "attention.sliding_window"
	windowPatternKey = windowKey + "_pattern"
)

func slidingTypes(otherwise pattern) pattern {
	return named(typesKey, slidingLayer, fullLayer, otherwise)
}

// windowSize is the length of the window. builtIn is llama.cpp's default, or 0 if the model then has no window.
func windowSize(builtIn int64) setting {
	return setting{
		toGGUF: func(t *translation) { t.keys.Set(t.key(windowKey), t.config.CountOr("sliding_window", positions(t))) },
		toConfig: func(t *translation) {
			t.config.Set("sliding_window", t.keys.CountOr(t.key(windowKey), builtIn))
			if t.config.Get("sliding_window") == int64(0) {
				t.config.Set("sliding_window", positions(t))
			}
		},
	}
}

// periodicWindow is llama.cpp's pattern for a family that needs a window in some layer, and aborts without one.
func periodicWindow(usual int64) pattern {
	p := listed(windowPatternKey, exceptEvery(windowPatternKey, usual))
	return pattern{p.read, func(t *translation, s side, has []bool) {
		if slices.Contains(has, true) {
			p.write(t, s, has)
		}
	}}
}

// optionalWindow is like [periodicWindow], but a window of 0 says that no layer has one.
func optionalWindow(usual int64) pattern {
	p := provided(positive(windowKey), periodicWindow(usual))
	return pattern{p.read, func(t *translation, s side, has []bool) {
		if !slices.Contains(has, true) {
			s.Set(t.key(windowKey), 0)
		}
		p.write(t, s, has)
	}}
}

// alternatingWindow is a window that every n-th layer lacks, unless config.json lists the layers.
func alternatingWindow(usual int64, keys func(usual int64) pattern) setting {
	return byLayer(windowed, slidingTypes(exceptEvery("sliding_window_pattern", usual)), keys(usual))
}

// noWindow is for a family whose window is off unless use_sliding_window is set, and which has none in llama.cpp.
func noWindow(config pattern) setting {
	return byLayer(windowed, provided(func(t *translation) bool {
		short := t.config.CountOr("sliding_window", positions(t)) < positions(t)
		return t.config.Flag("use_sliding_window", false) && short
	}, config), noLayers)
}

// ignoredWindow is a sliding window that llama.cpp does not apply. It is kept for the way back, with 0 for none.
var ignoredWindow = setting{
	toGGUF: func(t *translation) {
		t.keys.Set(t.key(windowKey), t.config.CountOr("sliding_window", 0))
		t.noteIgnoredWindow()
	},
	toConfig: func(t *translation) {
		t.config.Set("sliding_window", nil)
		if window := t.noteIgnoredWindow(); window > 0 {
			t.config.Set("sliding_window", window)
		}
	},
}

// ignoredPattern keeps for the way back which layers have the [ignoredWindow], unless all do.
var ignoredPattern = byLayer(windowed,
	unlessAll(typesKey, slidingTypes(allLayers)),
	unlessAll(windowPatternKey, flagged(windowPatternKey, allLayers)))

// unlessAll writes key only if it is there already, or if some layer lacks the trait.
func unlessAll(key string, p pattern) pattern {
	return pattern{p.read, func(t *translation, s side, has []bool) {
		if s.Has(s.prefix+key) || slices.Contains(has, false) {
			p.write(t, s, has)
		}
	}}
}

func (t *translation) noteIgnoredWindow() int64 {
	window := t.keys.CountOr(t.key(windowKey), 0)
	if window > 0 && window < positions(t) {
		t.Addf("transformers applies the sliding_window of %d and llama.cpp does not, "+
			"so they differ on texts of more tokens than that", window)
	}
	return window
}
