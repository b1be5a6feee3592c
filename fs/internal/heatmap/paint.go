package heatmap

import (
	"image"
	"image/color"
	"math"
	"slices"
)

// The palette has three single colours, then three ramps from faint to strong.
const (
	zeroColour = iota
	nanColour
	infColour
	positiveRamp
	negativeRamp  = positiveRamp + shades
	magnitudeRamp = negativeRamp + shades

	shades = 80
)

var palette = slices.Concat(
	color.Palette{zeroColour: color.White, nanColour: color.RGBA{0, 255, 0, 255}, infColour: color.RGBA{255, 0, 255, 255}},
	ramp([3]float64{250, 242, 238}, [3]float64{235, 125, 90}, [3]float64{130, 10, 30}),
	ramp([3]float64{238, 244, 250}, [3]float64{95, 160, 210}, [3]float64{10, 45, 115}),
	ramp([3]float64{250, 228, 160}, [3]float64{215, 125, 40}, [3]float64{45, 20, 10}),
)

func ramp(stops ...[3]float64) color.Palette {
	colours := make(color.Palette, shades)
	for i := range colours {
		stop, share := math.Modf(float64(i*(len(stops)-1)) / shades)
		from, to := stops[int(stop)], stops[int(stop)+1]
		mix := func(channel int) uint8 { return uint8(from[channel] + share*(to[channel]-from[channel])) }
		colours[i] = color.RGBA{mix(0), mix(1), mix(2), 255}
	}
	return colours
}

// scale is the range of magnitudes that a ramp spans.
type scale struct{ low, high float64 }

// scaleOf leaves out the zeros, and the highest and the lowest hundredth, so that an outlier does not flatten the rest.
func scaleOf(shown []float64) scale {
	var sizes []float64
	for _, v := range shown {
		if v != 0 {
			sizes = append(sizes, math.Abs(v))
		}
	}
	if len(sizes) < 3 {
		return scale{0, slices.Max(append(sizes, 0))}
	}
	slices.Sort(sizes)
	trimmed := divideUp(len(sizes), 100)
	s := scale{sizes[trimmed], sizes[len(sizes)-1-trimmed]}
	switch {
	case s.low == s.high: // A constant, as in a mask, takes the middle, and leaves room for what differs.
		return scale{0, 2 * s.high}
	case slices.Min(shown) < 0 && slices.Max(shown) > 0:
		s.low = 0
	}
	return s
}

func (s scale) colour(v float64, pooled bool) uint8 {
	share := (math.Abs(v) - s.low) / (s.high - s.low)
	shade := uint8(0)
	if share > 0 {
		shade = uint8(min(share, 1) * (shades - 1))
	}
	switch {
	case v == 0:
		return zeroColour
	case pooled:
		return magnitudeRamp + shade
	case v < 0:
		return negativeRamp + shade
	}
	return positiveRamp + shade
}

// markSide is the least size, in pixels, of the mark of a NaN or an infinity. One pixel would be missed.
const markSide = 7

func (g *grid) paint() *image.Paletted {
	picture := image.NewPaletted(image.Rect(0, 0, g.columns.pixels(), g.rows.pixels()), palette)
	size := image.Pt(g.columns.zoom, g.rows.zoom)
	fill := func(cell int, colour uint8, margin image.Point) {
		corner := image.Pt(cell%g.columns.cells*size.X, cell/g.columns.cells*size.Y)
		area := image.Rectangle{corner.Sub(margin), corner.Add(size).Add(margin)}.Intersect(picture.Rect)
		for y := area.Min.Y; y < area.Max.Y; y++ {
			for x := area.Min.X; x < area.Max.X; x++ {
				picture.Pix[picture.PixOffset(x, y)] = colour
			}
		}
	}
	shown := g.shown()
	s := scaleOf(shown)
	for i, v := range shown {
		fill(i, s.colour(v, g.pooled()), image.Point{})
	}
	margin := image.Pt(max(markSide-size.X+1, 0)/2, max(markSide-size.Y+1, 0)/2)
	for i, c := range g.cells {
		if c.inf {
			fill(i, infColour, margin)
		}
	}
	for i, c := range g.cells {
		if c.nan {
			fill(i, nanColour, margin)
		}
	}
	return picture
}
