//go:build !noasm

package convert

var avx2Searches = &searchKernels{
	loadTileAVX2, measureTileAVX2, tryEndsAVX2, tryFactorsAVX2, roundTileAVX2, interleaveAVX2, scanGridAVX2,
}

// In grid_amd64.s.

func scanGridAVX2(codebook *grid, r *run, p *probe)

// In tile_amd64.s.

func loadTileAVX2(t *tile, l *ladder, src []byte)
func measureTileAVX2(t *tile, l *ladder)
func tryEndsAVX2(t *tile, l *ladder, low, perLevel float32, first bool)
func tryFactorsAVX2(t *tile, l *ladder, u *units, nudge float32, first bool)
func roundTileAVX2(t *tile, l *ladder, codes, src []byte)
func interleaveAVX2(dst, codes []byte, shift, width int)
