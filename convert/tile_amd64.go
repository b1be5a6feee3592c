//go:build !noasm

package convert

var avx2Tiles = tileKernels{loadTileAVX2, measureTileAVX2, tryEndsAVX2, tryFactorsAVX2, roundTileAVX2, interleaveAVX2}

// In tile_amd64.s.

func loadTileAVX2(t *tile, l *ladder, src []byte)
func measureTileAVX2(t *tile, l *ladder)
func tryEndsAVX2(t *tile, l *ladder, low, perLevel float32, first bool)
func tryFactorsAVX2(t *tile, l *ladder, u *units, nudge float32, first bool)
func roundTileAVX2(t *tile, l *ladder, codes, src []byte)
func interleaveAVX2(dst, codes []byte, shift, width int)
