//go:build !noasm

package convert

var avx2Tiles = tileKernels{loadTileAVX2, measureTileAVX2, roundTileAVX2}

// In tile_amd64.s.

func loadTileAVX2(t *tile, l *ladder, src []byte)
func measureTileAVX2(t *tile, l *ladder)
func roundTileAVX2(t *tile, l *ladder, codes, src []byte)
